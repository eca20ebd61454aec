"""Carries out effects on the I/O thread, beside the cycle, which never waits for it."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import TypeVar

from django.conf import settings

from batchyard.cluster.interface import Cluster, ClusterError, PodRef
from batchyard.cluster.observed import owning_job
from batchyard.cluster.pod_events import record_event
from batchyard.cluster.throttle import Pacer, keep_trying
from batchyard.controller.binder.auxiliary import AuxiliaryWriter
from batchyard.controller.binder.logs import LogKeeper
from batchyard.controller.binder.operations import Effect, Order, Verb
from batchyard.controller.binder.pod_creator import Delivery
from batchyard.controller.binder.volumes import VolumeBinder
from batchyard.controller.informer.events import Inbox, NotDone, NotEvicted
from batchyard.core.io_loop import IoLoop
from batchyard.jobs.state import Auxiliary
from batchyard.log_archive import kept_as
from batchyard.metrics.recorder import Recorder
from batchyard_scheduler.framework.plugin import Binding, Plugin, Plugins

logger = logging.getLogger(__name__)
T = TypeVar("T")

_RELEASES_AT_A_TIME = 2  # they free no resources, so a wave of them must not crowd out new pods
_FIRST_RETRY_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 30.0


class Binder:
    def __init__(
        self,
        cluster: Cluster,
        loop: IoLoop,
        inbox: Inbox,
        installation: str,
        plugins: Plugins,
        metrics: Recorder,
        still_leads: Callable[[], bool],
    ) -> None:
        self._metrics = metrics
        self._plugins = Plugins([VolumeBinder(cluster), *plugins.all])
        # A manifest shares its parts with the job's other pods, so others' plugins get a copy of their own.
        self._copies_manifests = not self._plugins.are_built_in
        self._cluster = cluster
        self._loop = loop
        self._inbox = inbox
        self._installation = installation
        # The cluster connection would refuse a call made in doubt of the lease, so they wait instead.
        self._pacer = Pacer(settings.BIND_CONCURRENCY, still_leads)
        self._release_pacer = Pacer(_RELEASES_AT_A_TIME, still_leads)
        self._furnisher = AuxiliaryWriter(cluster, self._pacer, inbox)
        self._logs = LogKeeper(cluster)
        self._tasks: set[asyncio.Task[None]] = set()
        self._latest: dict[PodRef, tuple[Effect, asyncio.Task[None]]] = {}
        self._retries: dict[PodRef, asyncio.TimerHandle] = {}

    def send(self, orders: list[Order]) -> None:
        if orders:
            self._loop.call(partial(self._start, orders))

    def drain(self, seconds: float) -> None:
        """Lets the gangs that are being created become whole."""

        async def deliveries() -> None:
            tasks = [
                task for effect, task in self._latest.values() if effect.verb in (Verb.CREATE, Verb.BIND)
            ]
            if tasks:
                await asyncio.wait(tasks, timeout=seconds)

        self._loop.submit(deliveries()).result()

    def close(self) -> None:
        self._loop.call(self._cancel)
        self._loop.call(self._furnisher.close)
        self._loop.call(self._logs.close)

    def _cancel(self) -> None:
        for task in self._tasks:
            task.cancel()
        for retry in self._retries.values():
            retry.cancel()

    def _start(self, orders: list[Order], retry_seconds: float = _FIRST_RETRY_SECONDS) -> None:
        for order in orders:
            if retry := self._retries.pop(order.effect.pod, None):
                retry.cancel()
            effect, earlier = self._latest.get(order.effect.pod, (None, None))
            if effect != order.effect:
                task = asyncio.create_task(self._carry_out(order, earlier, retry_seconds))
                self._tasks.add(task)
                self._latest[order.effect.pod] = order.effect, task

    async def _carry_out(
        self, order: Order, earlier: asyncio.Task[None] | None, retry_seconds: float
    ) -> None:
        """One pod's orders go one by one, so that a deletion cannot overtake the creation."""
        verb, pod, uid = order.effect
        try:
            if earlier:
                await earlier
            if order.logs:
                await self._logs.keep(pod, _kept_as(order), order.logs, order.has_ended)
            if verb in (Verb.CREATE, Verb.BIND):
                await self._deliver(order)
            elif verb is Verb.FURNISH:
                if refusal := await self._furnisher.furnish(order.job, order.digest, order.auxiliary):
                    logger.warning(
                        "job %s: its companion objects will be tried again: %s", order.job, refusal
                    )
                    self._retry(order, retry_seconds)
            elif verb is Verb.CLEAR:
                await self._furnisher.clear(order.job, order.auxiliary, Auxiliary(uid))
            elif verb is Verb.EVICT:
                await self._evict(order)
            elif verb is Verb.RELEASE:
                await self._insist(
                    partial(on_same_pod, self._cluster, self._cluster.release_pod, pod, uid),
                    self._release_pacer,
                )
            elif verb is Verb.DELETE and (uid := uid or await self._uid_if_there(order)):
                await self._insist(partial(on_same_pod, self._cluster, self._cluster.delete_pod, pod, uid))
        except Exception as error:
            logger.exception("pod %s: %s failed", pod.name, verb.name.lower())
            if verb in (Verb.CREATE, Verb.BIND, Verb.EVICT):
                kind = NotEvicted if verb is Verb.EVICT else ClusterError
                self._inbox.post(NotDone(order.job, pod, kind(0, f"the binder failed: {error!r}")))
            else:
                self._retry(order, retry_seconds)
        finally:
            self._tasks.discard(asyncio.current_task())
            if self._latest[pod][1] is asyncio.current_task():
                del self._latest[pod]

    def _retry(self, order: Order, seconds: float) -> None:
        """An order is given only once, so it is repeated here until a later one for its pod replaces it."""
        if self._latest[order.effect.pod][1] is asyncio.current_task():
            self._retries[order.effect.pod] = asyncio.get_running_loop().call_later(
                seconds, self._start, [order], min(seconds * 2, _LONGEST_RETRY_SECONDS)
            )

    async def _deliver(self, order: Order) -> None:
        pod, began = order.effect.pod, time.monotonic()
        delivery = Delivery(
            self._cluster,
            self._pacer,
            order,
            self._installation,
            lambda: self._latest[pod][0] == order.effect,
        )
        try:
            manifest = (
                deepcopy(order.manifest) if self._copies_manifests else order.manifest
            ) or await delivery.manifest()
            binding = Binding(
                str(order.job),
                manifest["spec"]["nodeName"],
                manifest,
                partial(delivery.create, manifest),
                pending=partial(delivery.pending, manifest),
            )
            if order.auxiliary and (
                refusal := await self._furnisher.furnish(order.job, order.digest, order.auxiliary)
            ):
                raise refusal
            for plugin, pre_bind in self._plugins.at(Plugin.pre_bind):
                async with asyncio.timeout(settings.BIND_TIMEOUT_SECONDS):
                    await pre_bind(plugin, binding)
            for plugin, bind in self._plugins.at(Plugin.bind):
                if await bind(plugin, binding):
                    break
            await delivery.confirm()
        except Exception as error:
            self._metrics.observe("bind failures")
            if not isinstance(error, ClusterError):
                raise
            self._inbox.post(NotDone(order.job, pod, error))
            return
        self._metrics.observe("binding", (), time.monotonic() - began)
        for plugin, post_bind in self._plugins.at(Plugin.post_bind):
            try:
                await asyncio.wait_for(post_bind(plugin, binding), settings.BIND_TIMEOUT_SECONDS)
            except Exception:
                logger.exception("plugin %s failed in post_bind", plugin.name)
        if order.effect.verb is Verb.BIND:
            message = f"Successfully assigned {pod.namespace}/{pod.name} to {binding.node}"
            event = partial(
                record_event, self._cluster, pod, order.effect.uid, "Normal", "Scheduled", message
            )
            with suppress(ClusterError):
                await self._pacer.persist(event, 0)

    async def _evict(self, order: Order) -> None:
        _, pod, uid = order.effect

        async def evict() -> None:
            try:
                await on_same_pod(self._cluster, self._cluster.evict_pod, pod, uid)
            except ClusterError as error:
                # A budget's refusal has the status of a passing fault, but it is no reason to wait or retry.
                if _is_refused_by_budget(error):
                    raise ClusterError(403, str(error)) from None
                raise

        try:
            await self._pacer.persist(evict, settings.BIND_TIMEOUT_SECONDS)
        except ClusterError as error:
            if error.status != 404:
                self._logs.abandon(_kept_as(order))
                self._inbox.post(NotDone(order.job, pod, NotEvicted(error.status, str(error))))

    async def _uid_if_there(self, order: Order) -> str:
        found = await self._insist(lambda: self._cluster.get_pod(order.effect.pod))
        if found and owning_job(found, self._installation) == order.job:
            return str(found["metadata"]["uid"])
        self._inbox.post(NotDone(order.job, order.effect.pod, None))
        return ""

    async def _insist(self, call: Callable[[], Awaitable[T]], pacer: Pacer | None = None) -> T | None:
        """Tries until it is done, or the pod that it was meant for is no more."""

        def worth_retrying(error: ClusterError) -> bool:
            return error.status != 404 and keep_trying(error)

        try:
            return await (pacer or self._pacer).persist(call, math.inf, worth_retrying)
        except ClusterError:
            return None


async def on_same_pod(
    cluster: Cluster, call: Callable[[PodRef, str], Awaitable[None]], pod: PodRef, uid: str
) -> None:
    """A 404 also if another pod has the name. The Status does not tell that from any other conflict."""
    try:
        await call(pod, uid)
    except ClusterError as error:
        if error.status in (409, 422) and (await cluster.get_pod(pod))["metadata"]["uid"] != uid:
            raise ClusterError(404, "another pod has its name by now") from None
        raise


def _is_refused_by_budget(error: ClusterError) -> bool:
    """A pod that several budgets cover cannot be evicted at all, and that Status is a 500 with no reason."""
    is_violation = any(each.reason == "DisruptionBudget" for each in error.causes)
    return is_violation or (error.status == 500 and error.reason == "")


def _kept_as(order: Order) -> PodRef:
    return kept_as(order.effect.pod, order.effect.uid, is_adopted=bool(order.node))
