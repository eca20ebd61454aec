"""Tells external pods why they wait, where kubectl and autoscalers look: in an event and a condition."""

import logging
from collections import Counter
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

from batchyard.cluster.interface import Cluster, ClusterError
from batchyard.cluster.observed import ObservedPod
from batchyard.cluster.pending_pods import UNSCHEDULABLE
from batchyard.cluster.pod_events import mark_unscheduled, record_event
from batchyard.cluster.throttle import Retrier
from batchyard.controller.adoption.adopter import Adopter
from batchyard.controller.adoption.tasks import external_of, is_alive
from batchyard.controller.clock import Clock
from batchyard.core.io_loop import IoLoop
from batchyard_scheduler.model.devices import without_devices
from batchyard_scheduler.model.mentions import redact
from batchyard_scheduler.model.reason import Reason
from batchyard_scheduler.scheduler import Scheduler

logger = logging.getLogger(__name__)

_REWORDING_SECONDS = 60.0  # the figures in a message may change with every cycle
# More nodes would not help with these, so an autoscaler must not take the pod for Unschedulable.
_NOT_FOR_LACK_OF_NODES = frozenset(
    {
        "AwaitingPermit", "Nominated", "NonPreemptibleOverQuota", "OftenEvicted", "OwnPodsStopping",
        "PermitTimedOut", "PluginFailed", "QueueCapability", "QueueClosed", "QueueIsParent", "QueueJobLimit",
        "QueueMissing", "Unsupported",
    }
)  # fmt: skip


def _for_namespace(reason: Reason, namespace: str) -> str:
    """Whoever reads a namespace's pods and events needs no role here, so only its own workloads are named."""
    return redact(reason.redactable, lambda mention: mention.owner == f"namespace:{namespace}")


class _Update(NamedTuple):
    code: str
    at: float
    is_done: Future[bool]


class PodConditionUpdater:
    def __init__(
        self,
        cluster: Cluster,
        loop: IoLoop,
        adopter: Adopter,
        scheduler: Scheduler,
        is_autoscaling_undecided: Callable[[], bool],
        clock: Clock,
    ) -> None:
        self._cluster = cluster
        self._loop = loop
        self._clock = clock
        self._adopter = adopter
        self._scheduler = scheduler
        self._is_autoscaling_undecided = is_autoscaling_undecided
        self._retrier = Retrier(self._cluster.throttle, 4)
        self._last_codes: dict[str, str] = {}
        self._shown = Counter[Hashable]()  # in this round, by job and size
        self._updates: dict[str, _Update] = {}

    def update(self) -> None:
        """A reason must last from one call to the next: most pods start before it is worth a write."""
        before, self._last_codes, self._shown = self._last_codes, {}, Counter()
        for uid, pod in self._adopter.pod_index.unbound.items():
            if found := self._reason_for(pod):
                condition, reason = found
                code = self._last_codes[uid] = f"{condition} {reason.code}"
                is_new = external_of(pod).condition != (condition, reason.message)
                if is_new and before.get(uid) == code and self._is_due(uid, code):
                    writing = self._loop.submit(self._write(pod, condition, reason.message))
                    self._updates[uid] = _Update(code, self._clock.monotonic(), writing)
        for uid in self._updates.keys() - self._adopter.pod_index.unbound.keys():
            self._updates.pop(uid).is_done.cancel()

    def close(self) -> None:
        for update in self._updates.values():
            update.is_done.cancel()

    def _reason_for(self, pod: ObservedPod) -> tuple[str, Reason] | None:
        """Returns the condition's reason and ours. The API server itself marks a pod that has gates."""
        pod_index, external = self._adopter.pod_index, external_of(pod)
        if external.gates or not is_alive(pod) or pod_index.rows.of(pod.uid):
            return None
        job = pod_index.jobs.of(pod.uid)
        own = Reason("Unsupported", external.problem) if external.problem else pod_index.refusals.get(pod.uid)
        if own := own or (self._adopter.wait_reasons.get(job) if job else None):
            if own.code == "GroupUnknown" and any(external.condition):
                return None  # a new leader is still listing, and what the last one wrote is likelier to hold
            # With the reason SchedulingGated, tools would look for gates on this pod.
            return "AwaitingPods" if own.code == "SchedulingGated" else own.code, own
        if (waiting := self._scheduler.cache.waiting.class_of(str(job))) and (reason := waiting.reason):
            reason = Reason(reason.code, _for_namespace(reason, pod.ref.namespace))
            if not self._asks_for_node(pod, str(job), reason):
                return reason.code, reason
            if not self._is_autoscaling_undecided():  # until then, pods beyond their quotas would ask too
                return UNSCHEDULABLE, reason
        return None

    def _asks_for_node(self, pod: ObservedPod, job_id: str, reason: Reason) -> bool:
        """With autoscaling on, only as many pods of each size do as the job's quotas would let start."""
        if reason.code in _NOT_FOR_LACK_OF_NODES:
            return False
        if self._scheduler.scale_ups is None:
            return True
        scale_up = self._scheduler.scale_ups.state.scale_ups.get(job_id)
        if scale_up is None or scale_up.placeholders:
            return False
        size = without_devices(pod.request)
        allowed = sum(
            scale_up.counts.get(task.name, 0)
            for task in self._scheduler.cache.state.jobs[job_id].tasks
            if task.shape.node_request.items() <= size.items()
            and len(task.shape.node_request) + len(task.shape.uncounted) == len(size)
        )
        self._shown[key := (job_id, frozenset(pod.request.items()))] += 1
        return self._shown[key] <= allowed

    def _is_due(self, uid: str, code: str) -> bool:
        if (update := self._updates.get(uid)) is None:
            return True
        return update.is_done.done() and (
            not update.is_done.result()
            or update.code != code
            or self._clock.monotonic() >= update.at + _REWORDING_SECONDS
        )

    async def _write(self, pod: ObservedPod, condition: str, message: str) -> bool:
        """Writes the condition and an event. Returns False if the write should be retried at once."""
        external = external_of(pod)
        is_first = not any(external.condition)
        try:
            await self._retrier.retry(
                lambda: mark_unscheduled(
                    self._cluster, pod.ref, external.version, condition, message, is_first
                ),
                0,
            )
        except ClusterError as error:
            if error.is_transient or error.status == 404:
                return False
            logger.warning("the condition of pod %s cannot be written: %s", pod.ref.name, error)
        with suppress(ClusterError):
            await self._retrier.retry(
                lambda: record_event(self._cluster, pod.ref, pod.uid, "Warning", "FailedScheduling", message),
                0,
            )
        return True
