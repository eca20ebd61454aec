"""Where a reservation stands, and who is still on the nodes of a maintenance window."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any
from uuid import UUID

from django.db.models import Count, F
from django.utils import timezone

from batchyard.core.bulk import chunks
from batchyard.jobs.models import Job
from batchyard.queues.models import Reservation, Room
from batchyard.queues.permissions import Permissions
from batchyard.queues.reservations import seconds_of
from batchyard.teams.stored_cluster import placed_pods

_JOBS_NAMED = 100


def phase_of(row: Reservation, now: datetime) -> str:
    return "Ended" if row.end <= now else "Upcoming" if now < start_of(row) else "Active"


def start_of(row: Reservation) -> datetime:
    return datetime.fromtimestamp(seconds_of(row.manifest["spec"]["start"]), UTC)


def reservation_statuses(
    rows: Sequence[Reservation], permissions: Permissions | None
) -> dict[str, dict[str, Any]]:
    """Jobs are named if these permissions may view them."""
    now, found = timezone.now(), {}
    rooms = Room.objects.in_bulk([row.name for row in rows if row.end > now])
    for row in rows:
        room, phase = rooms.get(row.name), phase_of(row, now)
        status: dict[str, Any] = {
            "phase": phase,
            "risk": room.risk if room else "",
            "nodes": sorted(room.nodes if room else ()),
        }
        if room and "queue" not in row.manifest["spec"]:
            status |= _occupants(status["nodes"], start_of(row), now, permissions)
            if phase == "Active" and status["jobCount"]:
                status["risk"] = f"its nodes still have pods of {status['jobCount']} of Batchyard's jobs"
        found[row.name] = status | {"atRisk": bool(status["risk"])}
    return found


def _occupants(
    nodes: list[str], start: datetime, now: datetime, permissions: Permissions | None
) -> dict[str, Any]:
    pods = Counter[UUID]()
    for some in chunks(nodes, 900):
        pods.update(dict(placed_pods().filter(node__in=some).values_list("job").annotate(Count("id"))))
    jobs: Any = Job.objects.only("name", "queue", "owner", "running_since", "submitted_at").annotate(
        limit=F("spec__activeDeadlineSeconds")
    )
    leaving = []
    for job in (each for some in chunks(pods, 900) for each in jobs.filter(id__in=some)):
        end = (job.running_since or now) + timedelta(seconds=job.limit) if job.limit else start
        leaving.append((min(end, start), job))
    leaving.sort(key=lambda each: (each[0], each[1].id), reverse=True)
    named = ((at, job) for at, job in leaving if permissions and permissions.may_view(job))
    return {
        "jobCount": len(leaving),
        "clearAt": leaving[0][0] if leaving and now < start else None,
        "jobs": [
            {
                "id": job.id,
                "name": job.name,
                "queue": job.queue,
                "pods": pods[job.id],
                "goneBy": at,
                "isEvicted": at == start,
            }
            for at, job in islice(named, _JOBS_NAMED)
        ],
    }
