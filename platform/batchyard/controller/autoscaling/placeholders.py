"""Makes the placeholders in the cluster equal to those that the scheduler wants."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Literal, NamedTuple

from django.conf import settings

from batchyard.cluster.interface import ClusterError, Object, PodRef
from batchyard.cluster.pending_pods import UNSCHEDULABLE
from batchyard.cluster.pod_events import mark_unscheduled
from batchyard.cluster.throttle import Retrier
from batchyard.controller.autoscaling.manifests import placeholder_manifests
from batchyard.controller.clock import Clock
from batchyard.controller.informer.informer import Informer
from batchyard_scheduler.framework.plugin import Binding, BuiltIn
from batchyard_scheduler.model.autoscaling import Placeholders, ScaleUp

logger = logging.getLogger(__name__)

_MESSAGE = "This placeholder never runs. It shows an autoscaler that a Batchyard job waits for new nodes."
_WRITES_PER_ROUND = 200  # so that a new round soon deletes what is no longer wanted
_WATCH_SECONDS = 5.0  # for the watch to show a write, before it is repeated
_REFUSAL_SECONDS = 15.0


class _Write(NamedTuple):
    verb: Literal["delete", "create", "mark"]
    pod: PodRef
    job: str
    uid: str = ""


_Call = Callable[[], Awaitable[None]]


class PlaceholderSync(BuiltIn):
    """As a binding plugin, it deletes a job's placeholders before the job's pods take their room.

    An autoscaler that saw both would add the nodes a second time.
    """

    name = "placeholders"

    def __init__(self, informer: Informer, clock: Clock) -> None:
        self.refused: dict[str, float] = {}  # by job id: when its placeholders are tried again
        self._informer, self._cluster, self._clock = informer, informer.cluster, clock
        self._observed = informer.cache.pods.pending.placeholders
        self._retrier = Retrier(self._cluster.throttle, 4)
        self._manifests: dict[str, tuple[tuple[Placeholders, ...], dict[PodRef, Object]]] = {}  # by job id
        self._not_before: dict[_Write, float] = {}
        self._by_job: Mapping[str, dict[PodRef, str]] = {}  # uids; replaced whole, for the I/O thread to read
        self._deletions: dict[str, asyncio.Task[None]] = {}  # by uid; only the I/O thread uses these two
        self._withdrawals: dict[str, asyncio.Future[object]] = {}  # by job id
        self._round: Future[dict[_Write, ClusterError | None]] | None = None

    def sync(self, scale_ups: Mapping[str, ScaleUp]) -> None:
        """Starts a round of writes, unless one is under way or nothing differs."""
        by_job: dict[str, dict[PodRef, str]] = {}
        for ref, (uid, seen) in self._observed.items():
            by_job.setdefault(seen.job, {})[ref] = uid
        self._by_job = by_job
        if self._round:
            if not self._round.done():
                return
            finished, self._round = self._round, None
            self._note(finished.result())
        now = self._clock.monotonic()
        self.refused = {job: at for job, at in self.refused.items() if job in scale_ups}
        self._not_before = {write: at for write, at in self._not_before.items() if at > now}
        due = ((write, call) for write, call in self._writes(scale_ups).items() if self._is_due(write, now))
        if writes := dict(islice(due, _WRITES_PER_ROUND)):
            self._round = self._informer.loop.submit(self._run(writes))

    async def pre_bind(self, binding: Binding) -> None:
        """The job's pods wait only briefly, and start even if a deletion fails. `sync` repeats that."""
        if (job := binding.job_id) not in self._withdrawals:
            if not (uids := self._by_job.get(job)):
                return
            calls = (self._retrier.retry(partial(self._delete, *each), 0) for each in uids.items())
            self._withdrawals[job] = asyncio.ensure_future(asyncio.gather(*calls, return_exceptions=True))
            asyncio.get_running_loop().call_later(_WATCH_SECONDS, self._withdrawals.pop, job)
        await asyncio.wait([self._withdrawals[job]], timeout=settings.BIND_TIMEOUT_SECONDS / 10)

    def close(self) -> None:
        if self._round:
            self._round.cancel()

    def _writes(self, scale_ups: Mapping[str, ScaleUp]) -> dict[_Write, _Call]:
        """Deletions come first, so that the bound holds and no demand shows twice."""
        self._manifests = {
            job: (each.placeholders, self._manifests_of(job, each.placeholders))
            for job, each in scale_ups.items()
        }
        writes: dict[_Write, _Call] = {}
        for ref, (uid, seen) in self._observed.items():
            if seen.job not in self._manifests or ref not in self._manifests[seen.job][1]:
                writes[_Write("delete", ref, seen.job, uid)] = partial(self._delete, ref, uid)
        for job, (_, manifests) in self._manifests.items():
            for ref, manifest in manifests.items():
                if ref not in self._observed:
                    writes[_Write("create", ref, job)] = partial(self._create, ref, manifest)
                elif not (seen := self._observed[ref][1]).is_marked:
                    writes[_Write("mark", ref, job)] = partial(self._mark, ref, seen.version)
        return writes

    def _manifests_of(self, job: str, groups: tuple[Placeholders, ...]) -> dict[PodRef, Object]:
        known, manifests = self._manifests.get(job, ((), {}))
        if known == groups:
            return manifests
        made = (placeholder_manifests(self._informer.installation, group) for group in groups)
        return {ref: manifest for each in made for ref, manifest in each.items()}

    def _is_due(self, write: _Write, now: float) -> bool:
        return write not in self._not_before and (
            write.verb == "delete" or self.refused.get(write.job, 0) <= now
        )

    def _note(self, results: dict[_Write, ClusterError | None]) -> None:
        now, refusals = self._clock.monotonic(), {}
        for write, error in results.items():
            is_gone = error is not None and error.status == 404 and write.verb != "create"
            if error and not (error.is_transient or is_gone):
                refusals[write.job] = write.verb, error
                self._not_before[write] = now + _REFUSAL_SECONDS
            elif error is None:
                self._not_before[write] = now + _WATCH_SECONDS
                if write.verb == "create":
                    self._not_before[write._replace(verb="mark")] = now + _WATCH_SECONDS
                if write.verb != "delete":
                    self.refused.pop(write.job, None)
        for job, (verb, error) in refusals.items():
            if job not in self.refused:
                logger.warning("the cluster refuses to %s the placeholders of job %s: %s", verb, job, error)
            self.refused[job] = now + _REFUSAL_SECONDS

    async def _run(self, writes: dict[_Write, _Call]) -> dict[_Write, ClusterError | None]:
        results: dict[_Write, ClusterError | None] = {}
        refusals: dict[str, ClusterError] = {}

        async def once(write: _Write) -> None:
            if write.verb != "delete" and write.job in refusals:  # its like would fare no better
                raise refusals[write.job]
            await writes[write]()

        async def attempt(write: _Write) -> None:
            try:
                await self._retrier.retry(partial(once, write), 0)
                results[write] = None
            except ClusterError as error:
                results[write] = error
                if write.verb == "create" and not error.is_transient:
                    refusals[write.job] = error

        await asyncio.gather(*(attempt(each) for each in writes if each.verb == "delete"))
        if not any(error and error.is_transient for error in results.values()):
            await asyncio.gather(*(attempt(each) for each in writes if each.verb != "delete"))
        return results

    async def _delete(self, ref: PodRef, uid: str) -> None:
        """`sync` and `pre_bind` may both ask for it, and share one request."""
        deletion = self._deletions.get(uid)
        if deletion is None or (deletion.done() and deletion.exception()):
            deletion = self._deletions[uid] = asyncio.create_task(self._cluster.delete_pod(ref, uid))
            asyncio.get_running_loop().call_later(_WATCH_SECONDS, self._deletions.pop, uid, None)
        await asyncio.shield(deletion)

    async def _create(self, ref: PodRef, manifest: Object) -> None:
        create = partial(self._cluster.request, "POST", f"/api/v1/namespaces/{ref.namespace}/pods", manifest)
        try:
            created = await create()
        except ClusterError as error:
            if error.status != 404:
                raise
            await self._create_namespace()
            created = await create()
        # The API server drops the status of a pod that is being created.
        await self._mark(ref, created["metadata"]["resourceVersion"])

    async def _mark(self, ref: PodRef, version: str) -> None:
        await mark_unscheduled(self._cluster, ref, version, UNSCHEDULABLE, _MESSAGE, is_first=True)

    async def _create_namespace(self) -> None:
        """The chart makes it. Elsewhere our credentials may allow this, and if not the pod's error tells."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        namespace = {"metadata": {"name": settings.PLACEHOLDER_NAMESPACE, "labels": labels}}
        with suppress(ClusterError):
            await self._cluster.request("POST", "/api/v1/namespaces", namespace)
