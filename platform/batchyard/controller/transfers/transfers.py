"""Derives what each pod's code and artifacts call for, from its row and its status, and carries that out.

Every step can be repeated, and a pod is let go only once its files are stored. So a new leader just begins
again. Steps run beside the binder's operations, and neither waits for the other.
"""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from enum import Enum, auto
from functools import partial
from itertools import count
from tempfile import TemporaryFile
from typing import NamedTuple
from uuid import UUID

from django.conf import settings

from batchyard.cluster.back_end import back_end
from batchyard.cluster.helpers import HelperStatus
from batchyard.cluster.interface import ClusterError, Object, PodRef
from batchyard.cluster.observed import ObservedPod
from batchyard.controller.clock import Clock
from batchyard.controller.informer.events import CodeNotDelivered, OperationResult
from batchyard.controller.informer.informer import Informer
from batchyard.controller.transfers.containers import PodHelpers
from batchyard.controller.transfers.folders import PodFolder
from batchyard.controller.transfers.limits import Slots, Threads
from batchyard.core.backoff import backoff
from batchyard.core.errors import ApiError
from batchyard.jobs.admission.files import artifact_name, artifact_places
from batchyard.jobs.files import artifacts, storage
from batchyard.jobs.models import Snapshot
from batchyard.jobs.pods.files import has_files
from batchyard.jobs.spec import JobSpec
from batchyard.jobs.state import JobState, PodState

logger = logging.getLogger(__name__)

_DELIVERY_TRIES = 5  # after which the gang gives its nodes back, and is placed again
_STORAGE_TRIES = 5  # after which a pod is no longer held for a storage that fails
_EARLY = "they were copied while the pod still ran, since it did not stop when told to"
_CUT = "the pod was stopped before they had been copied"


class Step(Enum):
    DELIVER = auto()
    AWAIT_DEADLINE = auto()  # the pod's own `activeDeadlineSeconds`
    COLLECT = auto()
    SETTLE = auto()  # the pod has ended, gone or got stuck


class Transfer(NamedTuple):
    step: Step
    job: UUID
    spec: JobSpec
    template: Object  # the pod's spec in the job
    ref: PodRef
    pod: PodState
    helpers: HelperStatus | None
    is_wanted: bool  # the job has not been deleted


def step_for(pod: PodState, observed: ObservedPod | None) -> Step | None:
    if not pod.holds_space or pod.stuck_since:
        return Step.SETTLE if pod.uid else None
    if not (observed and observed.uid == pod.uid and (helpers := observed.helpers)):
        return None
    if helpers.awaits_code and not observed.terminating:
        return Step.DELIVER
    if helpers.holds_artifacts and (observed.terminating or observed.report.finished_at):
        return Step.COLLECT
    return Step.AWAIT_DEADLINE if helpers.holds_artifacts and helpers.stop_at else None


class Transfers:
    def __init__(self, informer: Informer, clock: Clock) -> None:
        self._cluster, self._loop, self._events = informer.cluster, informer.loop, informer.events
        self._clock = clock
        self._is_local = back_end().pods_share_host
        self._issued: dict[UUID, dict[UUID, Step]] = {}  # by job and pod; only the control thread has it
        self._threads, self._slots = Threads(), Slots()
        self._latest: dict[UUID, tuple[Step, asyncio.Task[None]]] = {}  # by pod
        self._tasks: set[asyncio.Task[None]] = set()

    def sync(
        self,
        key: UUID,
        job: JobState | None,
        rows: Mapping[PodRef, PodState],
        seen: Mapping[PodRef, ObservedPod],
    ) -> None:
        """Call it on the control thread, once the job's state is stored."""
        issued = self._issued.pop(key, {})
        if job is None or not has_files(job.spec):
            return
        transfers, is_wanted = [], not job.deleted_at
        for ref, pod in rows.items():
            observed = seen.get(ref)
            if (step := step_for(pod, observed)) and step is not issued.get(pod.id):
                issued[pod.id], template = step, job.task(pod.task)["template"]["spec"]
                helpers = observed.helpers if observed else None
                transfers.append(Transfer(step, key, job.spec, template, ref, pod, helpers, is_wanted))
        if not all(pod.gone for pod in rows.values()):
            self._issued[key] = issued
        if transfers:
            self._loop.call(partial(self._start, transfers))

    def close(self) -> None:
        self._loop.call(self._cancel)

    def _cancel(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._threads.close()

    def _start(self, transfers: list[Transfer]) -> None:
        for transfer in transfers:
            step, earlier = self._latest.get(transfer.pod.id, (None, None))
            if earlier and step in (Step.DELIVER, Step.AWAIT_DEADLINE):
                earlier.cancel()
            task = asyncio.create_task(self._carry_out(transfer, earlier))
            self._tasks.add(task)
            self._latest[transfer.pod.id] = transfer.step, task
            task.add_done_callback(partial(self._forget, transfer.pod.id))

    def _forget(self, pod: UUID, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if pod in self._latest and self._latest[pod][1] is task:
            del self._latest[pod]

    async def _carry_out(self, transfer: Transfer, earlier: asyncio.Task[None] | None) -> None:
        if earlier:
            await asyncio.wait([earlier])
        act = {
            Step.DELIVER: self._deliver,
            Step.AWAIT_DEADLINE: self._await_deadline,
            Step.COLLECT: self._collect,
            Step.SETTLE: self._settle,
        }[transfer.step]
        for tries in count():
            try:
                return await act(transfer, tries)
            except Exception as error:
                await self._note_failure(transfer, error, tries)
            await asyncio.sleep(backoff(tries, 0.25, 1 if transfer.step is Step.COLLECT else 15))
            if self._latest[transfer.pod.id][1] is not asyncio.current_task():
                break
        return None

    async def _note_failure(self, transfer: Transfer, error: Exception, tries: int) -> None:
        cause = _cause_of(error)
        if tries == 2:  # a first try often fails just because the container is starting or stopping
            is_expected = isinstance(error, ClusterError | OSError | ApiError)
            name = transfer.step.name.lower()
            logger.warning("pod %s: %s fails: %s", transfer.ref.name, name, cause, exc_info=not is_expected)
        if transfer.step is Step.DELIVER and tries >= _DELIVERY_TRIES:
            failure = CodeNotDelivered(0, f"its code could not be delivered: {cause}")
            self._events.post(OperationResult(transfer.job, transfer.ref, failure))
        elif transfer.step is Step.COLLECT and tries == 2:
            with suppress(Exception):
                await self._threads.run(artifacts.note_failure, transfer.pod.id, cause)

    async def _deliver(self, transfer: Transfer, tries: int) -> None:
        assert transfer.helpers
        snapshot = await self._threads.run(
            Snapshot.objects.filter(digest=transfer.spec["code"]["digest"]).first
        )
        if snapshot is None:
            raise ClusterError(404, "it is no longer stored")
        async with self._slots.hold(transfer.job, snapshot.size):
            with await self._threads.run(storage.read, snapshot.key) as archive:
                if self._is_local:
                    await self._threads.run(PodFolder(transfer.ref).unpack_code, archive)
                else:
                    pod = PodHelpers(self._cluster, transfer.ref, self._threads)
                    await pod.unpack_code(archive, snapshot.archive_size, transfer.helpers.shares_code)

    async def _await_deadline(self, transfer: Transfer, tries: int) -> None:
        assert transfer.helpers and transfer.helpers.stop_at
        await asyncio.sleep((transfer.helpers.stop_at - self._clock.now()).total_seconds())
        self._start([transfer._replace(step=Step.COLLECT)])

    async def _collect(self, transfer: Transfer, tries: int) -> None:
        """The sidecar is killed with a pod that outlasts its grace period, so that is copied half way too."""
        assert transfer.helpers
        pod = PodHelpers(self._cluster, transfer.ref, self._threads)
        if transfer.is_wanted and await self._threads.run(artifacts.begin, transfer.job, transfer.pod.id):
            if not transfer.pod.finished_at:
                assert transfer.helpers.stop_at
                killed_at = transfer.helpers.stop_at + timedelta(seconds=transfer.helpers.grace_seconds)
                seconds = max(0, (killed_at - self._clock.now()).total_seconds())
                if not await pod.has_ended_within(seconds / 2):
                    await self._copy(transfer, pod, tries, _EARLY)
                    while not await pod.has_ended_within(transfer.helpers.grace_seconds):
                        pass
            await self._copy(transfer, pod, tries)
        async with self._slots.hold(transfer.job):
            await pod.release()

    async def _copy(self, transfer: Transfer, pod: PodHelpers, tries: int, note: str = "") -> None:
        """A copy with a note is not the last."""
        places = artifact_places(transfer.template, "code" in transfer.spec, transfer.spec["artifacts"])
        keep = partial(artifacts.keep, transfer.job, transfer.pod.id)
        async with self._slots.hold(transfer.job):
            selection = await pod.select({place[1:]: artifact_name(path) for path, place in places.items()})
        try:
            async with self._slots.hold(transfer.job, selection.size):
                with TemporaryFile() as archive:
                    try:
                        cause = await pod.pack(selection, archive)
                    except ClusterError:
                        part = await self._threads.run(selection.copy_from, archive, _CUT, note)
                        await self._threads.run(keep, part, is_final=False, only_if_first=True)
                        raise
                    copy = await self._threads.run(selection.copy_from, archive, cause, note)
                    await self._threads.run(keep, copy, is_final=not note)
        except OSError as error:
            if tries < _STORAGE_TRIES or note:
                raise
            await self._threads.run(artifacts.give_up, transfer.pod.id, _cause_of(error))

    async def _settle(self, transfer: Transfer, tries: int) -> None:
        if self._is_local or "artifacts" in transfer.spec:
            async with self._slots.hold(transfer.job):
                is_open = await self._threads.run(_begin_settling, transfer)
            async with self._slots.hold(transfer.job, settings.ARTIFACT_CAP_BYTES if self._is_local else 0):
                await self._threads.run(_settle, transfer, is_open, self._is_local, tries)


def _begin_settling(transfer: Transfer) -> bool:
    has_any = "artifacts" in transfer.spec and transfer.is_wanted
    return has_any and artifacts.begin(transfer.job, transfer.pod.id)


def _settle(transfer: Transfer, is_open: bool, is_local: bool, tries: int) -> None:
    spec, pod, folder = transfer.spec, transfer.pod, PodFolder(transfer.ref)
    is_all_kept = "artifacts" not in spec or not pod.started_at
    if is_open and is_local and pod.started_at:
        working_dir = "" if "code" in spec else transfer.template["containers"][0].get("workingDir", "")
        try:
            is_all_kept = folder.collect(transfer.job, pod.id, spec["artifacts"], working_dir)
        except OSError as error:
            if tries < _STORAGE_TRIES:
                raise
            artifacts.give_up(pod.id, _cause_of(error))
    elif is_open:
        artifacts.give_up(pod.id)
    if is_local and "code" in spec and is_all_kept and not pod.holds_space:
        folder.remove_code()


def _cause_of(error: Exception) -> str:
    """An OSError's own text may name a path of the server."""
    if isinstance(error, OSError):
        return f"the storage failed: {error.strerror or type(error).__name__}"
    return (
        str(error)
        if isinstance(error, ClusterError | ApiError)
        else f"an error in Batchyard: {error!r}"[:300]
    )
