import pytest

from batchyard.jobs import management
from batchyard.jobs.models import Job
from tests.support.manifests import job, priority_class, queue


def bulk(api, command, query, **arguments):
    return [
        (each["name"], each["phase"], each["error"])
        for each in api.ok("POST", f"jobs/bulk/{command}/?{query}", arguments)["results"]
    ]


def test_a_list_is_submitted_whole_and_can_be_resent(api):
    jobs, key = [job(f"j{number}") for number in range(1000)], {"Idempotency-Key": "k"}
    first, again = (api.ok("POST", "jobs/", jobs, 201, key)["results"] for _ in range(2))
    assert (first == again, [each["name"] for each in first]) == (
        True,
        [f"j{number}" for number in range(1000)],
    )
    assert api.send("POST", "jobs/", jobs[:5], key).status == 409
    assert "is named j7" in api.send("POST", "jobs/", [job("new"), job("j7")]).refusal[1]
    assert api.get("jobs/?name=new")["results"] == []


def test_each_command_on_a_waiting_job(api):
    [job_id] = api.apply(priority_class("high", 7), queue("other"), job(replicas=2, minimum=1))
    assert [api.command(job_id, each)["phase"] for each in ("suspend", "suspend", "resume", "restart")] == [
        "Aborted"
    ] * 2 + ["Pending"] * 2
    assert api.command(job_id, "priority", priorityClassName="high")["priority"] == 7
    assert api.command(job_id, "scale", replicas=5)["pods"]["total"] == 5
    clone = api.command(job_id, "clone", 201, queue="other")
    assert clone.items() >= {"name": "job-2", "queue": "other", "priority": 7}.items()
    api.cancel(job_id)
    assert "clone it to run it again" in api.send("POST", f"jobs/{job_id}/restart/").refusal[1]
    assert api.command(job_id, "clone", 201)["name"] == "job"


def test_a_clones_numbered_name_fits(api):
    assert api.command(api.submit(job("a" * 54)), "clone", 201)["name"] == "a" * 52 + "-2"


@pytest.mark.parametrize(
    ("command", "arguments", "cause"),
    [
        ("scale", {}, "replicas: is required"),
        ("scale", {"replicas": 2, "task": "wroker"}, "did you mean worker?"),
        ("priority", {"priorityClassName": "none"}, "there is no PriorityClass none"),
        ("clone", {"name": "No"}, "is not a valid name"),
        ("suspend", {"force": True}, "force: is not a known field"),
    ],
)
def test_bad_arguments_are_named(api, command, arguments, cause):
    status, detail = api.send("POST", f"jobs/{api.submit(job())}/{command}/", arguments).refusal
    assert (status, cause in detail) == (400, True)


def test_a_bulk_command_touches_only_the_callers_matching_jobs_and_reports_each(api, alice):
    api.apply(queue("team", access={"openToAll": True}), job("admins", queue="team"))
    ended, _, _ = alice.apply(job("ended", queue="team"), job("waiting", queue="team"), job("elsewhere"))
    alice.cancel(ended)
    expected = [
        ("ended", "Terminated", "job ended is Terminated, so it cannot be suspended"),
        ("waiting", "Aborted", ""),
    ]
    assert bulk(alice, "suspend", "queue=team&dryRun=true") == expected
    assert api.get("jobs/?phase=Aborted")["results"] == []
    assert bulk(alice, "suspend", "queue=team") == expected
    assert [each["name"] for each in api.get("jobs/?phase=Aborted")["results"]] == ["waiting"]


def test_a_bulk_command_spares_a_job_that_has_left_the_filters_phase(api, monkeypatch):
    api.apply(job("waits"), job("starts"))
    save = management._save

    def start_the_next(*arguments):
        save(*arguments)
        Job.objects.filter(name="starts").update(phase="Running")

    monkeypatch.setattr(management, "_save", start_the_next)
    refusal = "job starts has changed since it was chosen, and is now Running; nothing was done to it"
    assert bulk(api, "cancel", "phase=Pending") == [
        ("waits", "Terminated", ""),
        ("starts", "Running", refusal),
    ]


@pytest.mark.parametrize(
    "query", ["", "queue=", "dryRun=false", "qeue=a", "id=1", "queue=default&dryRun=maybe"]
)
def test_a_bulk_command_without_a_sound_filter_does_nothing(api, query):
    job_id = api.submit(job())
    assert (api.send("POST", f"jobs/bulk/cancel/?{query}").status, api.job(job_id)["phase"]) == (
        400,
        "Pending",
    )
