"""Writes the status of Volcano's PodGroups, as its scheduler would.

An operator makes no pods until its group is Inqueue, so no group is ever sent back to Pending.
"""

import logging
import math
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple
from uuid import UUID

from django.conf import settings

from batchyard.cluster.interface import Cluster, ClusterError, Object
from batchyard.cluster.kinds import VOLCANO_GROUPS, VOLCANO_KINDS
from batchyard.cluster.throttle import Retrier
from batchyard.controller.adoption.pod_grouper import PodGrouper, Source
from batchyard.controller.adoption.workloads import GroupStatus
from batchyard.controller.clock import Clock
from batchyard.controller.objects.status import timestamp
from batchyard.controller.volcano.inheritance import HELD_UNTIL
from batchyard.core.bulk import chunks
from batchyard.core.io_loop import IoLoop
from batchyard.custom_resources.models import CustomObject
from batchyard.custom_resources.users import namespace_of
from batchyard.jobs.state import JobState, Phase

logger = logging.getLogger(__name__)

_SCHEDULED = "tasks in gang are ready to be scheduled"  # Volcano's own reason


class _Job(NamedTuple):
    source: Source | None  # None for the job of a Volcano Job, whose group is named after that object
    status: GroupStatus


def group_status(job: JobState) -> GroupStatus:
    starting, running, succeeded, failed = (
        job.counts.get(key, 0) for key in ("starting", "running", "succeeded", "failed")
    )
    ended, waiting = (
        succeeded + failed,
        job.counts.get("total", 0) - (starting + running + succeeded + failed),
    )
    if job.finished_at and job.source and not ended:  # its operator has removed the pods, and may make more
        return GroupStatus("Inqueue")
    if job.finished_at or (ended and not (starting or running or waiting)):
        return GroupStatus("Completed", 0, succeeded, failed, _SCHEDULED if ended else "")
    # An adopted job's minimum is of the pods that must still run.
    placed = starting + running + (0 if job.source else ended)
    if placed >= job.spec["minAvailable"] and job.phase in (Phase.PENDING, Phase.RUNNING):
        return GroupStatus("Running", running, succeeded, failed, _SCHEDULED)
    reason = "NotEnoughResources" if job.wants_pods else "NotEnoughTasks"
    return GroupStatus("Unknown" if running else "Inqueue", running, succeeded, failed, reason)


class PodGroupUpdater:
    def __init__(
        self,
        cluster: Cluster,
        loop: IoLoop,
        grouper: PodGrouper,
        is_serving: Callable[[], bool],
        clock: Clock,
    ) -> None:
        self._cluster, self._loop, self._grouper, self._clock = cluster, loop, grouper, clock
        self._is_serving = is_serving
        self._retrier = Retrier(cluster.throttle, 4)
        self._changed: dict[UUID, _Job] = {}
        self._wanted: dict[Source, GroupStatus] = {}
        self._writes: dict[Source, tuple[GroupStatus, Future[None]]] = {}

    def see(self, job: JobState) -> None:
        """Takes each job that has been reconciled."""
        if not (settings.SERVE_VOLCANO or "volcano" in settings.SCHEDULER_NAMES):
            return
        if job.source:
            if (source := Source(**job.adopted_spec["source"])).watched_as == VOLCANO_GROUPS:
                self._changed[job.id] = _Job(source, group_status(job))
        elif "schedulerName" in job.spec and namespace_of(job.user) and job.not_before != HELD_UNTIL:
            self._changed[job.id] = _Job(None, group_status(job))

    def update(self) -> None:
        """While Volcano's name is not ours, its groups are its own scheduler's to write."""
        is_ours = self._is_serving() or "volcano" in settings.SCHEDULER_NAMES
        if not is_ours or (is_listed := self._grouper.is_available(VOLCANO_GROUPS)) is False:
            self._changed.clear()
            self._wanted.clear()
            self.close()
        elif is_listed:
            self._take_changes()
            self._write_differences()

    def close(self) -> None:
        while self._writes:
            self._writes.popitem()[1][1].cancel()

    def _take_changes(self) -> None:
        """Several jobs may have had one group in turn, and the latest counts."""
        for ids in chunks((key for key, job in self._changed.items() if job.source is None), 900):
            objects = CustomObject.objects.filter(resource=VOLCANO_KINDS["Job"], target__in=map(str, ids))
            for target, namespace, name, uid in objects.values_list("target", "namespace", "name", "uid"):
                if source := self._grouper.group_owned_by(namespace, name, uid):
                    self._wanted[source] = self._changed[UUID(target)].status
        self._wanted |= {job.source: job.status for _, job in sorted(self._changed.items()) if job.source}
        self._changed.clear()

    def _write_differences(self) -> None:
        for (kind, namespace, name), uid in self._grouper.not_enqueued.items():
            self._wanted.setdefault(Source("PodGroup", namespace, name, uid, kind), GroupStatus("Inqueue"))
        for source, status in list(self._wanted.items()):
            group, (written, write) = (
                self._grouper.workload_of(source),
                self._writes.get(source, (None, None)),
            )
            if write and not write.done() and group:
                continue
            if write and write.done() and (error := write.exception()):
                logger.error(
                    "PodGroup %s/%s cannot be written", source.namespace, source.name, exc_info=error
                )
                written = None
            if group and status not in (group.status, written):
                self._writes[source] = status, self._loop.submit(self._write(source, status))
                continue
            del self._wanted[source]
            if write:
                self._writes.pop(source)[1].cancel()

    async def _write(self, group: Source, status: GroupStatus) -> None:
        path = (
            f"/apis/{VOLCANO_GROUPS.rpartition('/')[0]}/namespaces/{group.namespace}/podgroups/{group.name}"
        )
        patch = {"metadata": {"uid": group.uid}, "status": self._as_written(status)}
        kind = "application/merge-patch+json"

        async def write() -> None:
            try:
                await self._cluster.request("PATCH", f"{path}/status", patch, kind)
            except ClusterError as error:
                if error.status != 404:
                    raise
                await self._cluster.request("PATCH", path, patch, kind)  # the CRD has no /status

        def worth_retrying(error: ClusterError) -> bool:
            if error.status != 404:
                logger.warning("PodGroup %s/%s cannot be written: %s", group.namespace, group.name, error)
            return error.status != 404

        with suppress(ClusterError):
            await self._retrier.retry(write, math.inf, worth_retrying)

    def _as_written(self, status: GroupStatus) -> Object:
        condition = {
            "type": "Scheduled" if status.reason == _SCHEDULED else "Unschedulable",
            "status": "True",
            "reason": status.reason,
            "lastTransitionTime": timestamp(self._clock.now()),
        }
        counts = {key: getattr(status, key) or None for key in ("running", "succeeded", "failed")}
        return {"phase": status.phase, **counts, "conditions": [condition] if status.reason else None}
