"""Suspending a step's job holds that step until the job is resumed."""

import pytest

from batchyard_jobflow.models import Flow
from tests.support.manifests import cronjob, flow, job, step


def tell(desk, command, *names):
    for name in names:
        desk.api.command(desk.job(name).id, command)
    return desk.settle()


@pytest.mark.parametrize("policy", [None, 0])
def test_the_step_is_held_and_then_goes_on_with_the_same_job(desk, policy):
    first = desk.start(flow(step("a"), step("b", "a"), step("x"), abort_after=policy)).job("a").id
    held = tell(desk, "suspend", "a").finish("x").flow
    assert desk.phases == {"a": "Suspended", "b": "Pending", "x": "Completed"}
    assert (held["phase"], held["stepCounts"]["Suspended"]) == ("Running", 1)
    assert held["steps"]["a"]["message"].startswith("job flow-a was suspended by admin")
    assert held["steps"]["b"]["message"] == "it waits for a"
    assert tell(desk, "resume", "a").phases["a"] == "Pending"
    assert desk.finish("a").finish("b").flow["phase"] == "Completed"
    assert (desk.job("a").id, desk.flow["stepCounts"]["Suspended"]) == (first, 0)


def test_the_timeout_stops_and_starts_afresh(desk):
    tell(desk.start(flow(step("a", timeout=60))).wait(50), "suspend", "a")
    assert desk.wait(3600).phases == {"a": "Suspended"}
    assert tell(desk, "resume", "a").wait(59).running == ["a"]
    assert "timeout of 60 s" in desk.wait(1).flow["message"]


def test_a_suspended_item_keeps_its_place_within_the_parallelism(desk):
    tell(desk.start(flow(step("a", forEach=list("wxyz"), parallelism=2))), "suspend", "a-0")
    assert (desk.finish("a-1").running, desk.phases["a"]) == (["a-0", "a-2"], "Running")
    assert (tell(desk, "suspend", "a-2").running, desk.phases["a"]) == (["a-0", "a-2"], "Suspended")
    assert tell(desk, "resume", "a-2").phases["a"] == "Running"
    assert desk.finish("a-2").finish("a-3").phases["a"] == "Suspended"
    assert tell(desk, "resume", "a-0").finish("a-0").flow["phase"] == "Completed"


def test_the_worker_may_learn_of_the_resumption_and_the_end_together(desk):
    tell(desk.start(flow(step("a", forEach=[0, 1]))), "suspend", "a-0")
    desk.api.command(desk.job("a-0").id, "resume")
    assert desk.finish("a-0").phases == {"a": "Running"}


def test_cancelling_the_suspended_job_fails_the_step(desk):
    tell(desk.start(flow(step("a", maxRetry=2))), "suspend", "a")
    assert tell(desk, "cancel", "a").flow["phase"] == "Failed"


def test_an_abort_cancels_the_job_and_a_retry_submits_another(desk):
    tell(desk.start(flow(step("a"), step("tidy", when="always"))), "suspend", "a", "tidy").command("abort")
    assert (desk.phases, desk.job("a").phase) == ({"a": "Aborted", "tidy": "Suspended"}, "Terminated")
    desk.command("abort")
    assert (desk.flow["phase"], desk.running) == ("Aborted", [])
    desk.command("retry")
    assert desk.phases == {"a": "Pending", "tidy": "Pending"}
    assert desk.finish("a", "tidy").flow["phase"] == "Completed"


def test_a_job_that_its_own_policy_aborts_fails_the_step(desk):
    spec = job(spec={"policies": [{"event": "PodFailed", "action": "AbortJob"}]})["spec"]
    ended = desk.start(flow(step("a", job=spec))).finish("a", code=1).flow
    assert (ended["phase"], desk.job("a").phase) == ("Failed", "Terminated")
    assert "its policy is AbortJob" in ended["message"]


@pytest.mark.parametrize(("policy", "phases"), [("Forbid", ["Pending"]), ("Replace", ["Aborted", "Pending"])])
def test_a_held_flow_is_still_its_schedules_run(desk, policy, phases):
    desk.start(cronjob("* * * * *", concurrencyPolicy=policy, flowTemplate={"spec": flow(step("a"))["spec"]}))
    tell(desk, "suspend", *desk.wait(60).running).wait(60)
    assert [each.phase for each in Flow.objects.order_by("id")] == phases


def test_a_flow_that_was_stored_without_the_count_can_be_held(desk):
    counts = desk.start(flow(step("a"))).flow["stepCounts"]
    Flow.objects.update(counts={phase: count for phase, count in counts.items() if phase != "Suspended"})
    assert tell(desk, "suspend", "a").flow["stepCounts"] == counts | {"Pending": 0, "Suspended": 1}
