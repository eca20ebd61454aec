"""Turns autoscaling on and off, gives the scheduler what it needs for it, and publishes its scale-ups."""

import logging
import math
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from django.conf import settings

from batchyard.cluster.autoscalers import detect_autoscaler
from batchyard.cluster.back_end import back_end
from batchyard.cluster.interface import ClusterError
from batchyard.cluster.resource_quotas import quota_room
from batchyard.cluster.throttle import Retrier
from batchyard.controller.autoscaling.placeholders import PlaceholderSync
from batchyard.controller.clock import Clock
from batchyard.controller.informer.informer import Informer
from batchyard.controller.periodic import Interval, PeriodicTasks, sync_period
from batchyard.metrics.recorder import Recorder
from batchyard_scheduler.autoscaling.scale_ups import ScaleUps
from batchyard_scheduler.model.autoscaling import Autoscaling, ScaleUp
from batchyard_scheduler.model.resources import Resources
from batchyard_scheduler.scheduler import Scheduler

logger = logging.getLogger(__name__)

_DETECT_SECONDS = 30.0
_ABSENT_SECONDS = 600.0  # Cluster Autoscaler deletes its ConfigMap whenever it stops, also for an upgrade
_QUOTA_SECONDS = 10.0


class AutoscalingController:
    def __init__(self, scheduler: Scheduler, informer: Informer, metrics: Recorder, clock: Clock) -> None:
        self._scheduler, self._informer, self._metrics, self._clock = scheduler, informer, metrics, clock
        self._mode = settings.AUTOSCALING if back_end().has_api_server else "off"
        self._pending = informer.cache.pods.pending
        self._placeholders = PlaceholderSync(informer, clock)
        self.binding_plugins = [] if self._mode == "off" else [self._placeholders]
        self._retrier = Retrier(informer.cluster.throttle, 4)
        self._detect_interval = Interval(clock, _DETECT_SECONDS)
        self._detection: Future[str] | None = None
        self._detected_at: float | None = None
        self._has_looked = False
        self._quota_reads: dict[str, Future[Resources]] = {}
        self._quotas_read_at: dict[str, float] = {}
        self._tasks = PeriodicTasks(clock)
        self._tasks.every(sync_period() * 0.9, self._publish)

    def is_undecided(self) -> bool:
        """Whether autoscaling is off only because the first detection is under way."""
        return self._mode == "auto" and not (self._has_looked or self._scheduler.scale_ups)

    def before_cycle(self) -> None:
        if self._mode == "off":
            return
        if (is_on := self._mode == "on" or self._has_autoscaler()) != bool(self._scheduler.scale_ups):
            logger.info("autoscaling is %s", "on" if is_on else "off: no autoscaler is found any more")
            self._scheduler.set_autoscaling(self._state_in_cluster() if is_on else None)
        if scale_ups := self._scheduler.scale_ups:
            scale_ups.set_daemon_pods(tuple(self._pending.daemons.values()))
            scale_ups.set_refused(tuple(self._placeholders.refused))
            for namespace in [name for name, read in self._quota_reads.items() if read.done()]:
                self._quotas_read_at[namespace] = self._clock.monotonic()
                with suppress(ClusterError):
                    scale_ups.set_quota_room(namespace, self._quota_reads.pop(namespace).result())

    def after_cycle(self) -> None:
        self._tasks.run_due()

    def close(self) -> None:
        self._placeholders.close()
        for read in filter(None, (self._detection, *self._quota_reads.values())):
            read.cancel()

    def _publish(self) -> None:
        """Also with autoscaling off, since placeholders may be left from when it was on."""
        if scale_ups := self._scheduler.scale_ups:
            self._read_quotas(scale_ups)
        self._placeholders.sync(scale_ups.state.scale_ups if scale_ups else {})
        self._metrics.set_level("placeholders", len(self._pending.placeholders))

    def _has_autoscaler(self) -> bool:
        now = self._clock.monotonic()
        if self._detected_at is None:  # an earlier leader's placeholders show that it had found one
            self._detected_at = now if self._pending.placeholders else -math.inf
        if self._detection is None and self._detect_interval.has_elapsed():
            detect = partial(detect_autoscaler, self._informer.cluster)
            self._detection = self._informer.loop.submit(self._retrier.retry(detect, _DETECT_SECONDS))
        elif self._detection and self._detection.done():
            detection, self._detection, self._has_looked = self._detection, None, True
            with suppress(ClusterError):
                self._detected_at = now if detection.result() else self._detected_at
        return now < self._detected_at + _ABSENT_SECONDS

    def _state_in_cluster(self) -> Autoscaling:
        """The placeholders say which jobs have asked and since when, and so whose the new nodes are."""
        times = sorted((each.created_at, each.job) for _, each in self._pending.placeholders.values())
        asked = {job: ScaleUp(created_at) for created_at, job in reversed(times)}
        return Autoscaling(settings.MAX_PLACEHOLDERS, scale_ups=asked)

    def _read_quotas(self, scale_ups: ScaleUps) -> None:
        """Our rights cover listing ResourceQuotas only in the jobs' namespaces, so they are not watched."""
        oldest = self._clock.monotonic() - _QUOTA_SECONDS
        for namespace in [name for name, at in self._quotas_read_at.items() if at <= oldest]:
            del self._quotas_read_at[namespace]
            if namespace not in scale_ups.namespaces:
                scale_ups.state.quota_room.pop(namespace, None)
        for namespace in scale_ups.namespaces.difference(self._quotas_read_at, self._quota_reads):
            self._quota_reads[namespace] = self._informer.loop.submit(self._read_quota_room(namespace))

    async def _read_quota_room(self, namespace: str) -> Resources:
        read = partial(self._informer.cluster.resource_quotas, namespace)
        try:
            return quota_room(await self._retrier.retry(read, _QUOTA_SECONDS))
        except ClusterError as error:
            if error.is_transient:
                raise
        return {}  # the job's dry run has shown that at least one pod is allowed
