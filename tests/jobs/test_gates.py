"""The lifecycle of a job whose pods get scheduling gates, and what the scheduler is shown of it."""

from batchyard.core.ids import new_id
from batchyard.jobs import lifecycle
from batchyard.jobs.lifecycle import commands, gates
from batchyard.jobs.scheduling import for_scheduler
from batchyard.jobs.state import JobState
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import admit
from batchyard_scheduler.model.decisions import Placement
from tests.jobs.stepping import NOW, place, step
from tests.support import manifests
from tests.support.manifests import task

SPOT, RESERVED = ({"nodeSelector": {"flavor": name}} for name in ("spot", "reserved"))


def created(**fields):
    spec = admit(Field(manifests.job(**fields))).manifest["spec"]
    job = JobState(new_id(), "job", "default", "default", 1, spec, 0, NOW)
    job.measured = {each["name"]: {"request": {}, "spec": {}, "gated": True} for each in spec["tasks"]}
    return place(job, *(each["name"] for each in spec["tasks"] for _ in range(each["replicas"])))


def ungated(job, *specs):
    """One spec for each pod that has no node, or None if its gate stays."""
    job = job.copy()
    for pod, spec in zip(gates.unplaced(job), specs, strict=True):
        gates.note_gates(job, pod, ["example.com/quota"] * (spec is None), spec or {}, NOW)
    return step(job)


def offered(job):
    """By task: the replicas and the minimum that the scheduler may place."""
    seen, _ = for_scheduler(job)
    return {each.name: (each.replicas, each.min_available) for each in seen.tasks if seen.placeable}


def test_room_is_kept_only_briefly_and_the_time_limit_does_not_run():
    job = ungated(created(replicas=2, spec={"activeDeadlineSeconds": 5}), None, None)
    assert (len(job.nominations), job.due_at, offered(job)) == (2, NOW + gates.ROOM_KEPT, {})
    job = step(job, 10**6)
    assert (job.phase, job.reason_code, job.due_at) == ("Pending", "SchedulingGated", None)
    assert (for_scheduler(job)[1], len(gates.unplaced(job))) == ([], 2)


def test_the_room_passes_to_pods_that_were_given_different_rules():
    job = ungated(created(replicas=3), SPOT, RESERVED, SPOT)
    assert offered(job) == {"worker/0": (2, 2), "worker/1": (1, 1), "worker": (0, 0)}
    assert [pod.task for pod in for_scheduler(job)[1]] == ["worker/0", "worker/0", "worker/1"]
    for name, node in (("worker/1", "r1"), ("worker/0", "s1"), ("worker/0", "s2")):
        job = lifecycle.place(job, [Placement(name, node, {})], NOW, new_id)
    assert [pod.node for pod in step(job).pods.values()] == ["s1", "r1", "s2"]


def test_an_elastic_job_starts_with_the_pods_that_are_ungated():
    job = ungated(created(replicas=3, minimum=2), SPOT, None, None)
    assert offered(job) == {}
    job = ungated(job, SPOT, None, SPOT)
    assert (offered(job), len(job.nominations)) == ({"worker": (2, 2)}, 2)
    job = place(job, "worker", "worker")
    assert ([pod.index for pod in job.members()], offered(job)) == ([0, 2], {})
    assert job.reason.endswith("of pod worker-1 to be lifted: example.com/quota")


def test_a_task_that_waits_for_another_is_ungated_with_its_gang_and_bound_later():
    tasks = [task(name="first"), task(name="then", fields={"dependsOn": {"name": ["first"]}})]
    job = place(ungated(created(tasks=tasks), {}, {}), "first", "then")
    assert [pod.stage for pod in job.pods.values()] == ["Binding", "Held"]


def test_a_gang_that_stays_half_ungated_gives_its_part_back_for_longer_each_time():
    first = ungated(created(replicas=2), SPOT, None)
    assert len(gates.unplaced(step(first, 599))) == 2
    job = step(first, 600)
    assert (gates.unplaced(job), job.retries, job.reason_code) == ([], 0, "ClusterRefused")
    job.measured = first.measured
    job = ungated(place(step(job, 700), "worker", "worker"), SPOT, None)
    assert [len(gates.unplaced(step(job, seconds))) for seconds in (1199, 1200)] == [2, 0]


def test_a_task_that_must_share_a_rack_is_not_split():
    job = ungated(created(replicas=2, fields={"topology": {"required": "rack"}}), SPOT, RESERVED)
    assert (gates.unplaced(job), "must share one rack" in job.reason) == ([], True)


def test_commands_leave_no_gated_pod_behind():
    job = created(replicas=2)
    assert step(commands.suspend(job, "ann", NOW)).phase == "Aborted"
    for changed in (commands.suspend(job, "ann", NOW), commands.scale(job, "ann", NOW, 3)):
        assert gates.unplaced(step(changed)) == []
