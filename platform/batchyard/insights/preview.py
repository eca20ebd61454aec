"""What a change to queues would start and evict, found by simulating the cluster with and without it."""

from dataclasses import replace
from typing import Any

from django.db import transaction

from batchyard.accounts.models import User
from batchyard.insights.queries import ask_for_recording
from batchyard.jobs.hooks import hooks_for
from batchyard.jobs.redaction import Reader
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import admit_all, warnings_of
from batchyard.queues.permissions import Permissions, Role
from batchyard.queues.policy import read_policy
from batchyard.teams.queues import apply_queues
from batchyard_scheduler.model.job import SchedulingState
from batchyard_scheduler.model.resources import format_resources
from batchyard_scheduler.simulation.engine import Run, Simulation
from batchyard_scheduler.simulation.recording import Recording, restore


def preview_queues(user: User, origins: list[Field]) -> dict[str, Any]:
    """Needs permission to make the change. Jobs that the user may not view are counted, but not named."""
    admitted = admit_all(origins, ["Queue"], hooks_for(user))
    permissions = Permissions(user)
    with transaction.atomic():
        apply_queues(user, admitted)
        policy = read_policy()
        known = set(Permissions(user, policy).known_queues())  # includes the new queues
        transaction.set_rollback(True)
    recording, queues = ask_for_recording(), policy.tree.given
    before, after = _settled(recording), _settled(replace(recording, queues=queues))
    pairs = [(before.runs[key], run) for key, run in after.runs.items()]
    starting = [(run, more) for was, run in pairs if (more := _running(run) - _running(was)) > 0]
    evicted = [(run, more) for was, run in pairs if (more := _evicted(run) - _evicted(was)) > 0]
    start = [_entry(run, pods) for run, pods in starting if _may_view(permissions, run)]
    evict = [
        _entry(run, pods) | {"message": _why_evicted(Reader(user, permissions), run)}
        for run, pods in evicted
        if _may_view(permissions, run)
    ]
    old, new = before.scheduler.shares(), after.scheduler.shares()
    return {
        "start": start,
        "evict": evict,
        "hidden": {"start": len(starting) - len(start), "evict": len(evicted) - len(evict)},
        "fairShares": {
            queue.name: {
                "before": format_resources(old[queue.name].fair if queue.name in old else {}),
                "after": format_resources(new[queue.name].fair),
            }
            for queue in queues
            if queue.name in known
        },
        "warnings": [str(each) for each in warnings_of(admitted)],
    }


def _may_view(permissions: Permissions, run: Run) -> bool:
    return run.job.user == permissions.user.username or permissions.role(run.job.queue) >= Role.VIEWER


def _why_evicted(reader: Reader, run: Run) -> str:
    eviction = run.evictions[-1][1]
    return reader.read(eviction.redactable or eviction.message)


def _settled(recording: Recording) -> Simulation:
    simulation = restore(recording)
    simulation.advance(until=recording.now)
    return simulation


def _running(run: Run) -> int:
    return len(run.pods_in(SchedulingState.ACTIVE))


def _evicted(run: Run) -> int:
    return sum(len(each.pods) for _, each in run.evictions)


def _entry(run: Run, pods: int) -> dict[str, Any]:
    return {"id": run.job.id, "name": run.job.name, "queue": run.job.queue, "pods": pods}
