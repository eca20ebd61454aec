import pytest

from batchyard.core.ids import new_id
from batchyard.jobs.lifecycle import commands
from batchyard.jobs.lifecycle.evictions import request_eviction
from batchyard.jobs.state import Disruption
from batchyard_scheduler.model.decisions import Cause, Eviction
from tests.jobs.stepping import NOW, place, placed, seeing, step
from tests.support import manifests


@pytest.mark.parametrize(
    ("fields", "pods", "phase", "exit_code"),
    [
        ({}, ["Pending", "Running"], "Pending", None),
        ({}, ["Running", "Running"], "Running", None),
        ({}, [0, "Running"], "Running", None),
        ({}, [3, "Running"], "Running", None),
        ({}, [0, 0], "Completed", 0),
        ({}, [0, 3], "Failed", 3),
        ({"minimum": 1}, ["Pending", "Running"], "Running", None),
        ({"minimum": 1}, [0, 3], "Completed", 0),
        ({"minimum": 1}, [4, 3], "Failed", 4),
    ],
)
def test_the_phase_follows_from_the_pods(fields, pods, phase, exit_code):
    job = seeing(placed(replicas=2, **fields), *pods)
    assert (job.phase, job.exit_code) == (phase, exit_code)


def test_each_task_needs_its_own_successes():
    tasks = [manifests.task(name="ps"), manifests.task(replicas=3, minimum=1)]
    job = seeing(placed(tasks=tasks), 1, 0, 0, 0)
    assert (job.phase, job.message) == ("Failed", "pod ps-0 failed: code 1")


def test_a_pod_that_cannot_start_is_the_reason():
    job = seeing(placed(), {"phase": "Pending", "message": "container main: ErrImagePull"})
    assert job.reason == "pod worker-0 is placed, but has not started: container main: ErrImagePull"


def test_a_refused_pod_takes_its_mates_back_and_the_job_backs_off_without_using_a_retry():
    job = seeing(placed(replicas=2), "Running", {"fate": Disruption.REFUSED, "message": "quota"})
    assert [pod.dismissal for pod in job.pods.values()] == ["TakenBack", "TakenBack"]
    assert (job.phase, job.retries, job.wants_pods) == ("Pending", 0, False)
    assert (job.due_at - NOW).seconds == 1
    job = place(step(job, seconds=1), "worker", "worker")
    assert [(pod.index, pod.attempt) for pod in job.members()] == [(0, 2), (1, 2)]
    assert (seeing(job, {}, {}, {"fate": Disruption.REFUSED}, {}).due_at - NOW).seconds == 2


def test_a_refused_spare_pod_leaves_the_running_gang_alone():
    job = seeing(placed(replicas=2, minimum=1), "Running", {"fate": Disruption.LOST})
    job = seeing(place(job, "worker"), {}, {}, {"fate": Disruption.REFUSED})
    assert (job.phase, [pod.index for pod in job.members()]) == ("Running", [0])


def test_a_pod_that_can_never_be_created_fails_the_job():
    job = seeing(placed(replicas=2), "Running", {"fate": Disruption.INVALID, "message": "bad port"})
    assert (job.phase, job.message) == ("Failed", "pod worker-1 was refused on n1: bad port")
    assert all(pod.dismissal for pod in job.pods.values())


def test_a_lost_pod_is_replaced_and_a_finished_one_is_not():
    job = seeing(placed(replicas=3), 0, "Running", "Running")
    job = seeing(job, {"gone": True}, {}, {"fate": Disruption.LOST})
    assert job.phase == "Pending"
    assert [(pod.index, pod.attempt) for pod in place(job, "worker").members()] == [(0, 1), (1, 1), (2, 2)]


def test_a_cancelled_job_is_terminating_until_its_pods_have_stopped():
    job = step(commands.cancel(seeing(placed(replicas=2), 0, "Running"), "alice", NOW))
    assert (job.phase, [pod.dismissal for pod in job.pods.values()]) == ("Terminating", ["", "Stopped"])
    assert seeing(job, {}, 143).phase == "Terminated"


def test_a_job_that_has_run_waits_out_a_refusal_that_would_fail_a_new_one():
    job = seeing(placed(replicas=2, minimum=1), "Running", {"fate": Disruption.LOST})
    job = seeing(place(job, "worker"), {}, {}, {"fate": Disruption.INVALID})
    assert (job.phase, job.not_before is None) == ("Running", False)


def test_a_job_that_cannot_succeed_any_more_starts_no_more_pods():
    tasks = [manifests.task(name="chief"), manifests.task(replicas=2, minimum=0)]
    job = seeing(placed(tasks=tasks), 1, "Running", {"fate": Disruption.LOST})
    assert (job.phase, job.wants_pods) == ("Running", False)
    assert seeing(job, {}, 0, {}).phase == "Failed"


def evicted(job):
    keys = tuple(pod.id.hex for pod in job.members())
    return step(request_eviction(job, Eviction("", keys, Cause.PREEMPTED, "why"), job, NOW, new_id))


def test_a_gang_counts_one_eviction_even_if_a_pod_fails_because_its_mate_went_first():
    job = evicted(seeing(placed(replicas=2), "Running", "Running"))
    assert (job.phase, job.evictions) == ("Running", 0)
    job = seeing(job, {"fate": Disruption.LOST}, 1)
    assert (job.phase, job.evictions, job.retries, job.wants_pods) == ("Pending", 1, 0, True)


def test_a_pod_that_succeeds_before_its_eviction_has_succeeded():
    assert seeing(evicted(seeing(placed(), "Running")), 0).phase == "Completed"


def test_an_evicted_job_gets_its_whole_time_limit_again():
    job = seeing(placed(spec={"activeDeadlineSeconds": 60}), "Running")
    assert step(job, seconds=60).phase == "Failed"
    assert step(seeing(evicted(job), {"fate": Disruption.LOST}), seconds=600).phase == "Pending"
