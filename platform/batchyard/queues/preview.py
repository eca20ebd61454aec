"""What a change to queues would start and evict, found by simulating the cluster with and without it."""

from dataclasses import replace
from typing import Any

from django.db import transaction

from batchyard.accounts.models import User
from batchyard.control.inquiries import ask_for_recording
from batchyard.manifests.apply import hooks_for
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import admit_all, warnings_of
from batchyard.queues.policy import read_policy
from batchyard.queues.services import apply_queues
from batchyard_scheduler.model.job import PodState
from batchyard_scheduler.model.resources import format_resources
from batchyard_scheduler.simulation.engine import Run, Simulation
from batchyard_scheduler.simulation.recording import Recording, restore


def preview_queues(user: User, origins: list[Field]) -> dict[str, Any]:
    admitted = admit_all(origins, ["Queue"], hooks_for(user))
    with transaction.atomic():
        apply_queues(user, admitted)
        queues = read_policy().tree.given
        transaction.set_rollback(True)
    recording = ask_for_recording(user)
    before, after = _settled(recording), _settled(replace(recording, queues=queues))
    pairs = [(before.runs[key], run) for key, run in after.runs.items()]
    old, new = before.scheduler.shares(), after.scheduler.shares()
    return {
        "start": [_entry(run, more) for was, run in pairs if (more := _running(run) - _running(was)) > 0],
        "evict": [
            _entry(run, more) | {"message": run.evictions[-1][1].message}
            for was, run in pairs
            if (more := _evicted(run) - _evicted(was)) > 0
        ],
        "fairShares": {
            queue.name: {
                "before": format_resources(old[queue.name].fair if queue.name in old else {}),
                "after": format_resources(new[queue.name].fair),
            }
            for queue in queues
        },
        "warnings": [str(each) for each in warnings_of(admitted)],
    }


def _settled(recording: Recording) -> Simulation:
    simulation = restore(recording)
    simulation.advance(until=recording.now)
    return simulation


def _running(run: Run) -> int:
    return len(run.pods_in(PodState.ACTIVE))


def _evicted(run: Run) -> int:
    return sum(len(each.pods) for _, each in run.evictions)


def _entry(run: Run, pods: int) -> dict[str, Any]:
    return {"id": run.job.id, "name": run.job.name, "queue": run.job.queue, "pods": pods}
