"""Carries out operations on the I/O thread, beside the cycle, which never waits for it."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial

from django.conf import settings

from batchyard.cluster.interface import STRATEGIC_MERGE, Cluster, ClusterError, PodRef
from batchyard.cluster.observed import owning_job
from batchyard.cluster.pod_events import record_event
from batchyard.cluster.throttle import Retrier, keep_trying
from batchyard.controller.binder.auxiliary import AuxiliaryWriter
from batchyard.controller.binder.logs import LogKeeper
from batchyard.controller.binder.operations import Effect, Operation, Verb
from batchyard.controller.binder.pod_creator import PodCreator
from batchyard.controller.binder.volumes import VolumeBinder
from batchyard.controller.devices.controller import DeviceController
from batchyard.controller.informer.events import NotEvicted, OperationResult
from batchyard.controller.informer.informer import Informer
from batchyard.core.backoff import backoff
from batchyard.jobs.state import Auxiliary
from batchyard.leadership.lease import Term
from batchyard.log_archive import kept_as
from batchyard.metrics.recorder import Recorder
from batchyard_scheduler.framework.plugin import Binding, Plugin, Plugins

logger = logging.getLogger(__name__)

_ABANDONED_AUXILIARY = Verb.DELETE_AUXILIARY, Verb.WITHDRAW  # their namespace has gone meanwhile
_FIRST_RETRY_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 30.0
_LONGEST_WAIT_FOR_LOGS = 3600.0  # between tries at removing a pod whose logs could not be stored


class Binder:
    def __init__(
        self, term: Term, informer: Informer, plugins: Plugins, devices: DeviceController, metrics: Recorder
    ) -> None:
        cluster = informer.cluster
        self._metrics = metrics
        self._devices = devices
        self._plugins = Plugins([VolumeBinder(cluster), *plugins.all])
        # A manifest shares its parts with the job's other pods, so others' plugins get a copy of their own.
        self._copies_manifests = not self._plugins.are_built_in
        self._cluster = cluster
        self._loop = informer.loop
        self._events = informer.events
        self._installation = informer.installation
        # The cluster connection would refuse a call made in doubt of the lease, so they wait instead.
        self._retrier = Retrier(self._cluster.throttle, settings.BIND_CONCURRENCY, term.is_sure)
        # A busy API server shares its time by calls in flight. Every pod that is created is released and
        # removed too, so with a smaller share these would fall behind. A drain waits only for releases.
        self._release_retrier = Retrier(self._cluster.throttle, settings.BIND_CONCURRENCY, term.is_sure)
        self._upkeep_retrier = Retrier(self._cluster.throttle, settings.BIND_CONCURRENCY, term.is_sure)
        self._auxiliary = AuxiliaryWriter(cluster, self._retrier, informer.events)
        self._logs = LogKeeper(cluster)
        self._tasks: set[asyncio.Task[None]] = set()
        self._latest: dict[PodRef, tuple[Effect, asyncio.Task[None]]] = {}
        self._retries: dict[PodRef, asyncio.TimerHandle] = {}

    def send(self, operations: list[Operation]) -> None:
        if operations:
            self._loop.call(partial(self._start, operations))

    def drain(self, seconds: float) -> None:
        """Lets the gangs that are being created become whole."""

        async def creations() -> None:
            tasks = [
                task for effect, task in self._latest.values() if effect.verb in (Verb.CREATE, Verb.BIND)
            ]
            if tasks:
                await asyncio.wait(tasks, timeout=seconds)

        self._loop.submit(creations()).result()

    def close(self) -> None:
        self._loop.call(self._cancel)
        self._loop.call(self._auxiliary.close)
        self._loop.call(self._logs.close)

    def _cancel(self) -> None:
        for task in self._tasks:
            task.cancel()
        for retry in self._retries.values():
            retry.cancel()

    def _start(self, operations: list[Operation], tries: int = 0) -> None:
        for operation in operations:
            if operation.effect.verb is Verb.WATCH_LOGS:
                self._logs.running.watch(operation.effect.pod, _kept_as(operation), operation.logs)
                continue
            if not operation.logs:  # otherwise keeping them takes over
                self._logs.running.stop(operation.effect.pod)
            if retry := self._retries.pop(operation.effect.pod, None):
                retry.cancel()
            effect, earlier = self._latest.get(operation.effect.pod, (None, None))
            if operation.delay:
                self._start_later(operation._replace(delay=0), operation.delay, tries)
            elif operation.effect.verb is Verb.WITHDRAW and not earlier:
                continue
            elif earlier and effect and (effect.verb, operation.effect.verb) == _ABANDONED_AUXILIARY:
                earlier.cancel()
            elif effect != operation.effect:
                task = asyncio.create_task(self._carry_out(operation, earlier, tries))
                self._tasks.add(task)
                self._latest[operation.effect.pod] = operation.effect, task

    async def _carry_out(self, operation: Operation, earlier: asyncio.Task[None] | None, tries: int) -> None:
        """One pod's operations run one by one, so that a deletion cannot overtake the creation."""
        verb, pod, uid = operation.effect
        try:
            if earlier:
                await earlier
            are_logs_stored = not operation.logs or await self._logs.keep(
                pod, _kept_as(operation), operation.logs, operation.has_ended
            )
            if verb in (Verb.CREATE, Verb.BIND):
                await self._create_or_bind(operation)
            elif verb is Verb.ENSURE_AUXILIARY:
                if refusal := await self._auxiliary.ensure(
                    operation.job, operation.digest, operation.auxiliary
                ):
                    logger.warning(
                        "job %s: its auxiliary resources will be tried again: %s", operation.job, refusal
                    )
                    self._retry(operation, tries)
            elif verb is Verb.DELETE_AUXILIARY:
                await self._auxiliary.clear(operation.job, operation.auxiliary, Auxiliary(uid))
            elif verb is Verb.EVICT:
                await self._evict(operation)
            elif verb is Verb.OWN:
                await self._own(operation)
            elif verb is Verb.RELEASE:
                await self._clean_up(operation, self._cluster.release_pod, uid, self._release_retrier)
            elif verb is Verb.REMOVE and not are_logs_stored:
                self._retry(operation, tries, _LONGEST_WAIT_FOR_LOGS)
            elif verb is Verb.REMOVE:
                await self._clean_up(operation, self._cluster.delete_pod, uid, self._upkeep_retrier)
            elif verb is Verb.DELETE and (uid := uid or await self._uid_if_there(operation)):
                delete = partial(self._cluster.delete_pod, grace=operation.grace)
                await self._clean_up(operation, delete, uid, self._retrier)
        except Exception as error:
            logger.exception("pod %s: %s failed", pod.name, verb.name.lower())
            if verb in (Verb.CREATE, Verb.BIND, Verb.EVICT):
                kind = NotEvicted if verb is Verb.EVICT else ClusterError
                self._events.post(
                    OperationResult(operation.job, pod, kind(0, f"the binder failed: {error!r}"))
                )
            else:
                self._retry(operation, tries)
        finally:
            self._tasks.discard(asyncio.current_task())
            if self._latest[pod][1] is asyncio.current_task():
                del self._latest[pod]

    def _retry(self, operation: Operation, tries: int, longest: float = _LONGEST_RETRY_SECONDS) -> None:
        """An operation is issued only once, so it is retried here until a later one replaces it."""
        if self._latest[operation.effect.pod][1] is asyncio.current_task():
            self._start_later(operation, backoff(tries, _FIRST_RETRY_SECONDS, longest), tries + 1)

    def _start_later(self, operation: Operation, seconds: float, tries: int) -> None:
        self._retries[operation.effect.pod] = asyncio.get_running_loop().call_later(
            seconds, self._start, [operation], tries
        )

    async def _create_or_bind(self, operation: Operation) -> None:
        pod, began = operation.effect.pod, time.monotonic()
        creator = PodCreator(
            self._cluster,
            self._retrier,
            operation,
            self._installation,
            lambda: self._latest[pod][0] == operation.effect,
        )
        try:
            manifest = (
                deepcopy(operation.manifest) if self._copies_manifests else operation.manifest
            ) or await creator.manifest()
            if operation.auxiliary and (
                refusal := await self._auxiliary.ensure(operation.job, operation.digest, operation.auxiliary)
            ):
                raise refusal
            if "nodeName" not in manifest["spec"]:  # it gets scheduling gates, and is bound later
                await creator.pending(manifest)
                return
            binding = Binding(
                str(operation.job),
                manifest["spec"]["nodeName"],
                manifest,
                partial(creator.create, manifest),
                pending=partial(creator.pending, manifest),
            )
            for plugin, pre_bind in self._plugins.at(Plugin.pre_bind):
                async with asyncio.timeout(settings.BIND_TIMEOUT_SECONDS):
                    await pre_bind(plugin, binding)
            if operation.devices or operation.claims:
                await self._devices.prepare(binding, operation.claims, operation.devices)
            for plugin, bind in self._plugins.at(Plugin.bind):
                if await bind(plugin, binding):
                    break
            await creator.confirm()
        except Exception as error:
            self._metrics.observe("bind failures")
            if not isinstance(error, ClusterError):
                raise
            self._events.post(OperationResult(operation.job, pod, error))
            return
        self._metrics.observe("binding", (), time.monotonic() - began)
        for plugin, post_bind in self._plugins.at(Plugin.post_bind):
            try:
                await asyncio.wait_for(post_bind(plugin, binding), settings.BIND_TIMEOUT_SECONDS)
            except Exception:
                logger.exception("plugin %s failed in post_bind", plugin.name)
        if operation.effect.verb is Verb.BIND:
            message = f"Successfully assigned {pod.namespace}/{pod.name} to {binding.node}"
            await self._record(operation, "Normal", "Scheduled", message)

    async def _evict(self, operation: Operation) -> None:
        _, pod, uid = operation.effect

        async def evict() -> None:
            try:
                await on_same_pod(
                    self._cluster, partial(self._cluster.evict_pod, grace=operation.grace), pod, uid
                )
            except ClusterError as error:
                # A budget's refusal has the status of a passing fault, but it is no reason to wait or retry.
                if _is_refused_by_budget(error):
                    raise ClusterError(403, str(error)) from None
                raise

        try:
            await self._retrier.retry(evict, settings.BIND_TIMEOUT_SECONDS, party=operation.job)
        except ClusterError as error:
            if error.status != 404:
                self._logs.abandon(_kept_as(operation))
                self._events.post(OperationResult(operation.job, pod, NotEvicted(error.status, str(error))))
        else:
            await self._record(operation, "Warning", *operation.event)

    async def _own(self, operation: Operation) -> None:
        pod = operation.effect.pod
        path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"
        patch = partial(self._cluster.request, "PATCH", path, operation.manifest, STRATEGIC_MERGE)
        try:
            await self._upkeep_retrier.retry(patch, math.inf)
        except ClusterError as error:
            if error.status != 404:
                logger.warning(
                    "pod %s stays without a controller, so a drain needs --force: %s", pod.name, error
                )

    async def _record(self, operation: Operation, kind: str, reason: str, message: str) -> None:
        _, pod, uid = operation.effect
        with suppress(ClusterError):
            await self._retrier.retry(
                partial(record_event, self._cluster, pod, uid, kind, reason, message), 0
            )

    async def _uid_if_there(self, operation: Operation) -> str:
        """A pod that may not be read counts as absent. If it exists after all, the watch shows it."""
        with suppress(ClusterError):
            found = await self._retrier.retry(
                partial(self._cluster.get_pod, operation.effect.pod),
                math.inf,
                lambda error: error.status not in (403, 404) and keep_trying(error),
            )
            if owning_job(found, self._installation) == operation.job:
                return str(found["metadata"]["uid"])
        self._events.post(OperationResult(operation.job, operation.effect.pod, None))
        return ""

    async def _clean_up(
        self, operation: Operation, call: Callable[[PodRef, str], Awaitable[None]], uid: str, retrier: Retrier
    ) -> None:
        """Tries until it is done or the pod is no more. A refused call gives way to the pod's next operation.

        Where Batchyard has lost its rights, a deletion would otherwise hold up the release for ever.
        """
        pod = operation.effect.pod

        def worth_retrying(error: ClusterError) -> bool:
            is_wanted = error.is_transient or self._latest[pod][0] == operation.effect
            return error.status != 404 and is_wanted and keep_trying(error)

        with suppress(ClusterError):
            await retrier.retry(
                partial(on_same_pod, self._cluster, call, pod, uid), math.inf, worth_retrying, operation.job
            )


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


def _kept_as(operation: Operation) -> PodRef:
    return kept_as(operation.effect.pod, operation.effect.uid, is_adopted=bool(operation.node))
