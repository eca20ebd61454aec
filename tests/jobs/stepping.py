"""Jobs as plain values, taken through the lifecycle by hand."""

from datetime import UTC, datetime, timedelta

from batchyard.core.ids import new_id
from batchyard.jobs import lifecycle
from batchyard.jobs.state import JobState
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import admit
from batchyard_scheduler.model.decisions import Placement
from tests.support import manifests

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def placed(**fields):
    spec = admit(Field(manifests.job(**fields))).manifest["spec"]
    job = JobState(new_id(), "job", "default", "default", 1, spec, 0, NOW)
    return place(job, *(task["name"] for task in spec["tasks"] for _ in range(task["replicas"])))


def place(job, *tasks):
    return step(lifecycle.place(job, [Placement(task, "n1", {}) for task in tasks], NOW, new_id))


def step(job, seconds=0):
    """Every step also shows that it leaves its input alone, and that a second one changes nothing."""
    before, now = job.copy(), NOW + timedelta(seconds=seconds)
    after = lifecycle.step(job, now)
    assert job == before
    assert lifecycle.step(after, now) == after
    for pod in after.pods.values():
        pod.check_invariants()
    return after


def seeing(job, *facts, seconds=0):
    """One fact for each pod: a phase, an exit code, or columns."""
    job = job.copy()
    for pod, fact in zip(job.pods.values(), facts, strict=True):
        if isinstance(fact, int):
            fact = {
                "phase": "Failed" if fact else "Succeeded",
                "exit_code": fact,
                "message": f"code {fact}",
                "finished_at": NOW,
            }
        job.change_pod(pod, **({"phase": fact} if isinstance(fact, str) else fact))
        if job.pods[pod.id].phase in ("Running", "Succeeded", "Failed"):
            job.change_pod(pod, started_at=NOW)
    return step(job, seconds)
