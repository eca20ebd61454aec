"""Several logs at once, as they are written, through restarts, until the job stops."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import aclosing
from functools import partial
from typing import NamedTuple
from uuid import UUID

from django.db.models import Count, Sum

from batchyard.cluster.pod_spec import all_containers
from batchyard.core.bulk import chunks
from batchyard.core.errors import NotFound, TooMany
from batchyard.core.threads import SharedPoll, with_database
from batchyard.jobs.models import Job, Pod
from batchyard.jobs.state import FINAL_PHASES, Phase
from batchyard.logs.merging import MergedText
from batchyard.logs.reading import Log, LogChoice, chosen_logs
from batchyard.logs.stream import Chunks, LogStream

MOST_LOGS = 64
_HANDOVER_SECONDS = (
    3  # for which an attempt's log waits for the end of the one before, whose node may be lost
)


class Piece(NamedTuple):
    """A log's first piece is empty, and so is its last."""

    log: Log
    chunk: bytes = b""
    is_last: bool = False


def count_logs(job: Job, choice: LogChoice) -> int:
    """How many logs the choice has in one attempt."""
    return sum(
        (task["replicas"] if choice.index is None else 1)
        * (1 if choice.container else len(all_containers(task["template"]["spec"])))
        for task in job.spec["tasks"]
        if choice.task in (None, task["name"])
    )


def follow_logs(job: Job, choice: LogChoice, mark_attempts: bool = False) -> Chunks:
    """As one text. Where there are several logs, each line starts with the name of its own."""
    text, attempts = MergedText(is_labelled=count_logs(job, choice) > 1), dict[str, int]()

    def write(piece: Piece) -> bytes:
        label, attempt = piece.log.label, piece.log.pod.attempt
        before = b""
        if attempts.setdefault(label, attempt) < attempt:
            attempts[label], before = attempt, text.end_line(label)
            before += text.add(label, f"(attempt {attempt})\n".encode() * mark_attempts)
        return before + (text.end(label) if piece.is_last else text.add(label, piece.chunk))

    return Follower(job, choice).chunks(write)


class Follower:
    def __init__(self, job: Job, choice: LogChoice) -> None:
        logs = chosen_logs(job, choice._replace(index=None, attempt=None))  # refuses a bad name at once
        tasks = [task for task in job.spec["tasks"] if choice.task in (None, task["name"])]
        if choice.index is not None and not (
            any(choice.index < task["replicas"] for task in tasks)
            or any(log.pod.index == choice.index for log in logs)  # as before it was scaled down
        ):
            raise NotFound(f"job {job.name} has no pod with index {choice.index}")
        if (count := count_logs(job, choice)) > MOST_LOGS:
            raise TooMany(
                f"at most {MOST_LOGS} logs can be followed at once, not {count}; choose a task or an index"
            )
        self.placements = 0  # the job's, when it was last looked at
        self._job, self._choice, self._count = job, choice, count
        self._output: asyncio.Queue[Piece | Exception | None] = asyncio.Queue(16)
        self._streams: dict[tuple[object, str], LogStream] = {}  # by pod and container
        self._latest: dict[str, asyncio.Task[None]] = {}  # by label
        self._pumps: set[asyncio.Task[None]] = set()  # those that have not ended
        self._state: object = None
        self._changed = asyncio.Event()

    @property
    def job_id(self) -> UUID:
        return self._job.id

    def see(self, state: object) -> None:
        """Takes a value that changes whenever the job's rows are worth reading again."""
        if state != self._state:
            self._state = state
            self._changed.set()

    async def chunks(self, write: Callable[[Piece], bytes], ending: Callable[[], bytes] = bytes) -> Chunks:
        """A response's body: what `write` makes of each piece, and then `ending` if the logs have ended."""
        with _JobStates.joined_by(self):
            looking = asyncio.create_task(self._reporting(self._keep_looking))
            try:
                while piece := await self._output.get():
                    if isinstance(piece, Exception):
                        raise piece
                    if chunk := write(piece):
                        yield chunk
                yield ending()
            finally:
                for task in (tasks := [looking, *self._pumps]):
                    task.cancel()
                await asyncio.wait(tasks)

    async def _keep_looking(self) -> None:
        while True:
            self._changed.clear()
            phase, self.placements, logs = await with_database(self._read_rows, list(self._streams))
            for log in (each for each in logs if each.pod.uid):
                (self._streams.get((log.pod.id, log.container)) or self._start(log)).see(log.pod)
            has_whole_attempt = self._choice.attempt is not None and len(self._streams) >= self._count
            if (has_whole_attempt or phase in (*FINAL_PHASES, Phase.ABORTED)) and not self._pumps:
                await self._output.put(None)
                return
            await self._changed.wait()

    def _read_rows(self, followed: list[tuple[object, str]]) -> tuple[str, int, list[Log]]:
        row = Job.objects.filter(id=self._job.id).values_list("phase", "placements").first()
        if row is None:  # it has been removed, with the rows that would show its pods' end
            raise NotFound(f"job {self._job.name} has been deleted")
        return *row, chosen_logs(self._job, self._choice, must_exist=False, followed=followed)

    def _start(self, log: Log) -> LogStream:
        spec = next(
            each["template"]["spec"] for each in self._job.spec["tasks"] if each["name"] == log.pod.task
        )
        stream = self._streams[log.pod.id, log.container] = LogStream(log, spec, self._choice.tail)
        pump = partial(self._pump, log, stream, self._latest.get(log.label))
        task = self._latest[log.label] = asyncio.create_task(self._reporting(pump))
        self._pumps.add(task)
        task.add_done_callback(self._pump_ended)
        return stream

    async def _pump(self, log: Log, stream: LogStream, earlier: asyncio.Task[None] | None) -> None:
        if earlier:
            await asyncio.wait([earlier], timeout=_HANDOVER_SECONDS)
        await self._output.put(Piece(log))
        async with aclosing(stream.chunks()) as chunks:
            async for chunk in chunks:
                if chunk:
                    await self._output.put(Piece(log, chunk))
        await self._output.put(Piece(log, is_last=True))

    def _pump_ended(self, task: asyncio.Task[None]) -> None:
        self._pumps.discard(task)
        if not self._pumps:
            self._changed.set()

    async def _reporting(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except Exception as error:
            await self._output.put(error)


class _JobStates(SharedPoll[Follower]):
    SECONDS = 0.3

    async def poll(self) -> None:
        followers = list(self.members)
        states = await with_database(_states_of, {each.job_id for each in followers})
        for each in followers:
            each.see(states.get(each.job_id, "gone"))


def _states_of(ids: Collection[UUID]) -> dict[UUID, list[object]]:
    states: dict[UUID, list[object]] = {}
    for some in chunks(ids, 900):
        for key, *state in Job.objects.filter(id__in=some).values_list("id", "phase", "placements"):
            states[key] = [*state]
        pods = (
            Pod.objects.filter(job__in=some, gone=False).values_list("job", "phase").order_by("job", "phase")
        )
        for key, *state in pods.annotate(Count("id"), Sum("restarts")):
            states.setdefault(key, []).extend(state)
    return states
