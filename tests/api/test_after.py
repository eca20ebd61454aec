"""Jobs and flows that wait for others that were submitted before."""

import pytest

from batchyard.jobs import store
from batchyard.jobs.models import Job
from tests.support.manifests import flow, job, step


def after(name, when="success"):
    return {"after": [{"name": name, "when": when}]}


def wants_pods(name):
    key = Job.objects.get(name=name).id
    return store.load([key], lock=False)[key].wants_pods


@pytest.mark.parametrize(
    ("when", "code", "runs"),
    [
        ("success", 0, True),
        ("success", 1, False),
        ("failure", 0, False),
        ("failure", 1, True),
        ("any", 1, True),
    ],
)
def test_a_job_waits_for_the_end_that_it_names(desk, when, code, runs):
    desk.api.submit(job("first"))
    second = desk.api.submit(job("second", spec=after("first", when)))
    assert desk.api.job(second)["reasonCode"] == "AwaitingDependency"
    assert not wants_pods("second")
    desk.finish("first", code=code)
    assert wants_pods("second") == runs
    assert runs or desk.api.job(second)["message"].startswith("it can never run: it waited for job first to ")


def test_an_end_that_came_before_counts(desk):
    desk.api.submit(job("first"))
    desk.finish("first", code=1)
    desk.api.submit(job("on-failure", spec=after("first", "failure")))
    assert wants_pods("on-failure")
    assert desk.api.ok("POST", "jobs/", job("on-success", spec=after("first")), 201)["phase"] == "Terminated"


def test_a_deletion_ends_a_whole_chain(desk):
    first = desk.api.submit(job("first"))
    second = desk.api.submit(job("second", spec=after("first", "any")))
    third = desk.api.submit(job("third", spec=after("second")))
    desk.api.ok("DELETE", f"jobs/{first}/", status=204)
    desk.settle()
    assert desk.api.job(second)["message"].endswith("but that job was deleted")
    assert desk.api.job(third)["message"].endswith("but that job was cancelled")


def test_flows_wait_and_are_waited_for_in_one_file(desk):
    desk.start(job("last", spec=after("flow")), job("first"), flow(step("a"), **after("first")))
    assert (desk.running, desk.flow["message"]) == (["first", "last"], "it waits for job first to succeed")
    desk.finish("first")
    assert (desk.running, desk.flow["message"], wants_pods("last")) == (["a", "last"], "", False)
    desk.finish("a")
    assert wants_pods("last")


def test_a_flow_that_can_never_run_starts_nothing(desk):
    desk.start(job("first"), flow(step("a"), step("b", "a", when="always"), **after("first")))
    desk.finish("first", code=1)
    assert (desk.flow["phase"], desk.running) == ("Aborted", [])
    assert desk.flow["message"] == "it can never run: it waited for job first to succeed, but that job failed"


def test_cycles_and_jobs_that_may_not_be_seen_are_refused(alice, bob):
    cycle = [job("a", spec=after("b")), job("b", spec=after("a"))]
    assert "makes a cycle" in alice.send("POST", "jobs/", cycle).json["detail"]
    hidden = alice.submit(job("hidden"))
    for name in ("hidden", hidden):
        assert "that you may view" in bob.send("POST", "jobs/", job(spec=after(name))).json["detail"]
    assert Job.objects.count() == 1
