"""A command passes the admission that a submission of its result would."""

import pytest

from batchyard.manifests.hooks import AdmissionHook, Hooks
from tests.support.manifests import job, priority_class, queue


class Cap(AdmissionHook):
    name = "cap"

    def validate(self, manifest, user):
        spec = manifest.get("spec", {})
        if sum(task["replicas"] for task in spec.get("tasks", ())) > 4:
            return "at most 4 replicas"
        return "not for you" if spec.get("priorityClassName") == "high" else None


class Clamp(AdmissionHook):
    name = "clamp"

    def defaults(self, manifest, user):
        for task in manifest.get("spec", {}).get("tasks", ()):
            task["replicas"] = min(task["replicas"], 4)


class TeamNamespaces(AdmissionHook):
    name = "namespaces"

    def validate(self, manifest, user):
        return "use your team's" if manifest["metadata"].get("namespace") == "default" else None


@pytest.fixture
def use_hook(monkeypatch):
    def use(hook):
        monkeypatch.setattr("batchyard.jobs.hooks.Hooks", lambda hooks, *rest: Hooks([hook()], *rest))
        monkeypatch.setattr(
            "batchyard.jobs.hooks.load_configuration", lambda _: type("", (), {"admission": [1]})
        )

    return use


def test_scaling_and_reprioritising_pass_the_hooks(api, alice, use_hook):
    api.apply(priority_class("high", 10))
    use_hook(Cap)
    job_id = alice.submit(job())
    assert "cap refuses it: at most 4" in alice.command(job_id, "scale", 400, replicas=500)["detail"]
    assert "not for you" in alice.command(job_id, "priority", 400, priorityClassName="high")["detail"]
    [outcome] = alice.ok("POST", "jobs/bulk/scale/?name=job", {"replicas": 5})["results"]
    assert "at most 4" in outcome["error"]
    assert alice.command(job_id, "scale", replicas=4)["pods"]["total"] == 4


def test_scaling_does_not_pass_a_limit_that_a_hook_holds_by_rewriting(alice, use_hook):
    use_hook(Clamp)
    job_id = alice.submit(job())
    assert "an admission hook sets it to 4" in alice.command(job_id, "scale", 400, replicas=500)["detail"]
    assert alice.command(job_id, "scale", replicas=3)["pods"]["total"] == 3


def test_hooks_judge_the_namespace_that_the_job_gets(api, use_hook):
    api.apply(queue("ml", access={"namespaces": ["research"]}))
    use_hook(TeamNamespaces)
    assert api.job(api.submit(job(queue="ml")))["namespace"] == "research"


@pytest.mark.parametrize("limit", ["maxWaitingJobs", "maxWaitingJobsPerUser"])
def test_resuming_needs_a_place_among_the_waiting_jobs(api, alice, limit):
    api.ok("PATCH", "queues/default/", {"spec": {limit: 1}})
    alice.command(first := alice.submit(job("first")), "suspend")
    second = alice.submit(job("second"))
    for who in (alice, api):
        for command in ("resume", "restart"):
            assert "limits waiting jobs to 1" in who.command(first, command, 429)["detail"]
    alice.command(second, "restart")  # it keeps the place that it has
    alice.cancel(second)
    assert alice.command(first, "resume")["phase"] == "Pending"


def test_a_closed_queue_takes_no_more_work_by_command(api):
    suspended, waiting = api.apply(job("suspended"), job("waiting", replicas=3, minimum=1))
    api.command(suspended, "suspend")
    api.ok("PATCH", "queues/default/", {"spec": {"state": "Closed"}})
    assert "closed" in api.command(suspended, "resume", 400)["detail"]
    api.command(waiting, "scale", 400, replicas=4)
    api.command(waiting, "scale", replicas=2)
