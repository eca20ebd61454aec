"""What a failed or evicted pod means for the rest of its job."""

import pytest

from tests.jobs.stepping import NOW, place, placed, seeing, step
from tests.support.manifests import task

EVICTED = {
    "phase": "Failed",
    "reason": "Evicted",
    "fate": "Lost",
    "message": "low on memory",
    "exit_code": 137,
}
FRAMEWORKS = {"pytorch": "master", "mpi": "master", "tensorflow": "ps", "ray": "head"}


def ranks(plugin="pytorch", leader=None, minimum=None, **spec):
    tasks = [task(name=FRAMEWORKS.get(plugin, "master"), fields=leader), task(replicas=2, minimum=minimum)]
    return seeing(placed(tasks=tasks, spec={"plugins": {plugin: []}} | spec), *["Running"] * 3)


def on(event, action, **more):
    return {"policies": [{"event": event, "action": action} | more]}


@pytest.mark.parametrize("plugin", FRAMEWORKS)
def test_a_framework_job_stops_its_pods_once_it_cannot_succeed(plugin):
    job = seeing(ranks(plugin), {}, {}, 3)
    assert (job.phase, job.exit_code, job.message) == ("Failed", 3, "pod worker-1 failed: code 3")
    assert [pod.dismissal for pod in job.pods.values()] == ["Stopped", "Stopped", ""]


@pytest.mark.parametrize(
    ("fields", "outlook"),
    [
        ({"plugin": "svc"}, "it can no longer succeed, and waits for pods master-0, worker-0 to end"),
        ({"minimum": 1}, "enough of its other pods can still succeed"),
        (
            {"leader": on("TaskCompleted", "CompleteJob")},
            "it waits for pods master-0, worker-0, since a policy may still complete it",
        ),
        (on("PodFailed", "RestartJob", timeout=60), "a policy waits for its timeout"),
    ],
)
def test_a_job_that_runs_on_after_a_failure_says_why(fields, outlook):
    job = seeing(ranks(**fields), {}, {}, 3)
    assert (job.phase, job.reason_code) == ("Running", "PodFailed")
    assert job.reason == f"pod worker-1 failed: code 3; {outlook}"


def test_workers_are_stopped_when_the_task_that_would_complete_the_job_fails():
    assert seeing(ranks("mpi", on("TaskCompleted", "CompleteJob")), 1, {}, {}).phase == "Failed"


def test_a_loss_that_is_reported_just_after_the_failure_that_it_caused_still_restarts_the_job():
    job = seeing(ranks(**on("PodEvicted", "RestartJob")), {}, {}, 1)
    assert seeing(job, {}, {"fate": "Lost"}, {}, seconds=2).phase == "Restarting"
    assert (job.phase, step(job, (job.due_at - NOW).total_seconds()).phase) == ("Running", "Failed")


@pytest.mark.parametrize(
    "policies",
    [
        {},
        on("PodEvicted", "RestartJob"),
        on("PodEvicted", "RestartPod"),
        on("PodEvicted", "RestartJob", timeout=600),
        on("PodEvicted", "ResumeJob"),
    ],
)
def test_each_eviction_by_a_kubelet_uses_one_retry_after_a_backoff(policies):
    job = placed(spec={"maxRetry": 2} | policies)
    for used, delay in enumerate((1, 2)):
        job = seeing(seeing(job, *[{}] * used, "Running"), *[{}] * used, EVICTED)
        assert (job.phase, job.retries, (job.not_before - NOW).seconds) == ("Restarting", used + 1, delay)
        job = place(step(job, delay), "worker")
    job = seeing(job, {}, {}, EVICTED)
    assert (job.phase, job.retries) == ("Failed", 2)
    assert job.message.endswith("low on memory; no retry is left of 2")


def test_pods_that_are_evicted_together_share_a_retry_and_their_mates_run_on():
    job = seeing(placed(replicas=3), EVICTED, EVICTED, "Running")
    assert (job.retries, [pod.label for pod in job.members()]) == (1, ["worker-2"])


def test_a_spare_pod_that_is_evicted_with_no_retry_left_fails_alone():
    job = seeing(placed(replicas=2, minimum=1, spec={"maxRetry": 0}), EVICTED, "Running")
    assert (job.phase, job.counts["failed"], job.wants_pods) == ("Running", 1, False)
    assert seeing(job, {}, 0).phase == "Completed"


def test_a_policy_with_a_timeout_acts_if_an_evicted_pods_replacement_does_not_run():
    job = seeing(placed(spec=on("PodEvicted", "AbortJob", timeout=60)), EVICTED)
    assert (job.retries, step(job, 60).phase) == (1, "Aborted")
