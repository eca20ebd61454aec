import yaml

from batchyard.jobs.models import Job
from batchyard.queues.models import Queue
from tests.support.manifests import job, node, priority_class, queue


def actions(api, *manifests, query=""):
    return [each["action"] for each in api.ok("POST", f"apply/?{query}", list(manifests))["results"]]


def is_untouched():
    return not Job.objects.exists() and Queue.objects.count() == 1


def test_a_job_may_precede_its_queue(api):
    assert actions(api, job(queue="team"), queue("team")) == ["created", "created"]


def test_applying_again_changes_only_what_differs(api):
    api.apply(queue("team"), job())
    assert actions(api, queue("team"), job()) == ["unchanged", "unchanged"]
    assert actions(api, queue("team", capability={"cpu": 1})) == ["configured"]
    assert api.send("POST", "apply/", job(replicas=2)).status == 409


def test_a_job_that_is_terminating_is_not_taken_for_the_one_applied(api):
    api.apply(job())
    Job.objects.update(phase="Terminating")
    assert "is still terminating" in api.send("POST", "apply/", job()).refusal[1]


def test_another_users_job_is_not_taken_for_ones_own(alice, bob):
    alice.apply(job())
    assert bob.send("POST", "apply/", job()).status == 409


def test_one_bad_manifest_stores_none(api):
    assert api.send("POST", "apply/", [queue("team"), job("a"), job("b", queue="missing")]).status == 400
    assert is_untouched()


def test_a_dry_run_checks_everything_and_stores_nothing(api):
    assert actions(api, queue("team"), job(queue="team"), query="dryRun=true") == ["created", "created"]
    assert actions(api, job(), query="dryRun") == ["created"]
    assert api.send("POST", "apply/?dryRun=true", job(queue="missing")).status == 400
    assert api.send("POST", "apply/?dry_run=true", job()).refusal[1].endswith("did you mean dryRun?")
    assert api.send("POST", "jobs/?dryRun=true", job()).status == 400
    assert is_untouched()


def test_every_bad_manifest_is_named_with_its_file_line_and_field(api):
    text = yaml.safe_dump_all([queue("A"), queue("b"), queue("c", capabilty={})]).encode()
    errors = api.send("POST", "apply/?source=queues.yaml", text, {"Content-Type": "application/yaml"}).json[
        "errors"
    ]
    assert [(each["source"], each["line"], each["field"]) for each in errors] == [
        ("queues.yaml", 4, "metadata.name"),
        ("queues.yaml", 18, "spec.capabilty"),
    ]


def test_a_node_is_not_ours_to_apply(api):
    assert api.send("POST", "apply/", node("n1")).status == 400


def test_only_one_priority_class_is_the_default(api):
    api.apply(priority_class("a", 1, globalDefault=True))
    assert (
        "only one class" in api.send("POST", "apply/", priority_class("b", 2, globalDefault=True)).refusal[1]
    )
    assert [each["name"] for each in api.get("priorityclasses/")["results"]] == ["a"]
