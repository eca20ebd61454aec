import pytest
import yaml

from batchyard.jobs.models import Job
from tests.support.manifests import job, priority_class, queue


def names(api, query=""):
    return [each["name"] for each in api.get(f"jobs/?{query}")["results"]]


def test_a_submitted_job_can_be_read_back(api):
    answer = api.send("POST", "jobs/", job("train", replicas=2))
    stored = api.job(answer.json["id"])
    assert (answer.status, answer.headers["Location"]) == (201, f"/api/v1/jobs/{stored['id']}/")
    assert answer.json == stored | {"warnings": []}
    expected = {"name": "train", "phase": "Pending", "retries": 0, "evictions": 0, "owner": "admin"}
    assert stored.items() >= expected.items()
    assert stored["reason"] == "the scheduler has not looked at it yet"
    assert stored["manifest"]["spec"]["minAvailable"] == 2
    assert api.events(stored["id"]) == ["Submitted"]


def test_a_job_may_be_sent_as_yaml(api):
    answer = api.send("POST", "jobs/", yaml.safe_dump(job()).encode(), {"Content-Type": "application/yaml"})
    assert answer.status == 201


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (job(queue="defualt"), {}, 400, "spec.queue: there is no queue defualt; did you mean default?"),
        (job(spec={"priorityClassName": "high"}), {}, 400, "there is no PriorityClass high"),
        (queue("q"), {}, 400, "kind: must be Job, not 'Queue'"),
        ([job("a"), job("b", queue="none")], {}, 400, "[1].spec.queue: there is no queue none"),
        ([job(f"j{number}") for number in range(1001)], {}, 413, "at most 1,000 jobs"),
        (b"{", {}, 400, "is not valid"),
        (b"a=b", {"Content-Type": "application/x-www-form-urlencoded"}, 415, "application/yaml"),
        (b" " * (4 * 2**20 + 1), {}, 413, "4 MiB"),
        (job(), {"Idempotency-Key": "k" * 256}, 400, "1 to 255"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_submission_stores_nothing(api, body, headers, status, cause):
    answer = api.send("POST", "jobs/", body, headers)
    assert (answer.status, cause in answer.json["detail"], Job.objects.count()) == (status, True, 0)


def test_a_name_is_unique_among_the_unfinished_jobs_of_a_namespace(api):
    first = api.submit(job())
    assert api.send("POST", "jobs/", job()).status == 409
    api.allow(namespaces=["default", "other"])
    api.submit(job(namespace="other"))
    api.cancel(first)
    assert api.submit(job()) != first


def test_a_resent_submission_returns_the_same_job_even_after_it_has_ended(api, alice):
    key = {"Idempotency-Key": "k"}
    first = api.submit(job(), **key)
    assert api.submit(job(), **key) == first
    api.cancel(first)
    again = api.send("POST", "jobs/", job(), key)
    assert (again.json["id"], again.headers["Idempotent-Replayed"]) == (first, "true")
    assert api.send("POST", "jobs/", job("other"), key).status == 409
    assert alice.submit(job(), **key) != first


def test_priority_comes_from_the_class_or_the_default_one(api):
    api.apply(priority_class("high", 100), priority_class("usual", 10, globalDefault=True))
    assert api.job(api.submit(job("a", spec={"priorityClassName": "high"})))["priority"] == 100
    assert api.job(api.submit(job("b")))["priority"] == 10


def test_lists_filter(api, alice):
    api.apply(queue("team"), job("a"), job("b", queue="team"))
    api.allow(namespaces=["other"])
    api.cancel(alice.submit(job("c", namespace="other")))
    assert names(api) == ["c", "b", "a"]
    assert names(api, "name=a") == ["a"]
    assert names(api, "queue=team") == ["b"]
    assert (
        names(api, "phase=Terminated") == names(api, "owner=alice") == names(api, "namespace=other") == ["c"]
    )
    assert names(api, "phase=Terminated&phase=Pending") == ["c", "b", "a"]


@pytest.mark.parametrize(
    "query",
    [
        "phase=Done",
        "nmae=a",
        "limit=0",
        "limit=x",
        "name=%00",
        "cursor=abc",
        "cursor=cD14",
        "cursor=cD0lMDA=",
    ],
)
def test_a_bad_query_is_refused_by_name(api, query):
    status, detail = api.send("GET", f"jobs/?{query}").refusal
    assert (status, detail.partition(":")[0]) == (400, query.partition("=")[0])


def test_pages_neither_skip_nor_repeat_while_jobs_arrive(api, django_assert_num_queries):
    api.apply(*(job(f"j{number}") for number in range(25)))
    seen, path = [], "jobs/?limit=10"
    while path:
        with django_assert_num_queries(2):
            page = api.get(path)
        seen += [each["name"] for each in page["results"]]
        api.submit(job(f"late{len(seen)}"))
        path = page["next"] and page["next"].partition("/api/v1/")[2]
    assert seen == [f"j{number}" for number in reversed(range(25))]


def test_cancelling_a_waiting_job_needs_no_scheduler_and_can_be_repeated(api):
    job_id = api.submit(job())
    assert api.cancel(job_id).items() >= {"phase": "Terminated", "message": "cancelled by admin"}.items()
    assert api.cancel(job_id)["phase"] == "Terminated"
    assert api.events(job_id) == ["Submitted", "Terminating", "Terminated"]


def test_a_deleted_job_is_gone_at_once_and_frees_its_name(api):
    job_id = api.submit(job())
    api.ok("DELETE", f"jobs/{job_id}/", status=204)
    assert api.send("GET", f"jobs/{job_id}/").refusal == (404, f"there is no job {job_id}")
    assert names(api) == []
    api.submit(job())


def test_what_is_no_id_is_not_found(api):
    assert api.send("GET", "jobs/train/").refusal == (404, "there is no job train")
    assert api.send("POST", "jobs").refusal == (404, "there is no such route; routes end with a slash")


def test_the_local_back_end_says_what_it_will_ignore(api):
    manifest = job(pod={"volumes": [{"name": "v"}]}, volumeMounts=[{"name": "v", "mountPath": "/v"}])
    [warning] = api.ok("POST", "jobs/", manifest, 201)["warnings"]
    assert "volumeMounts: has no effect on the local back end" in warning
