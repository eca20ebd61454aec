"""Several logs at once, as they are written, through restarts, until the job stops."""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from batchyard.cluster.pod_spec import all_containers
from batchyard.core.errors import NotFound, TooMany
from batchyard.jobs.models import Job, Pod
from batchyard.jobs.state import FINAL_PHASES, Phase, PodPhase
from batchyard.logs.merging import MergedText
from batchyard.logs.reading import Log, LogChoice, chosen_logs
from batchyard.logs.stream import LogStream

MOST_FOLLOWERS = 24  # in one web process, where each takes a thread
MOST_LOGS = 64
_POLL_SECONDS = 0.3
_HANDOVER_SECONDS = (
    3  # for which an attempt's log waits for the end of the one before, whose node may be lost
)
_followers = threading.BoundedSemaphore(MOST_FOLLOWERS)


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


def follow_logs(
    job: Job, choice: LogChoice, is_wanted: Callable[[], bool], mark_attempts: bool = False
) -> Iterator[bytes]:
    """As one text. Where there are several logs, each line starts with the name of its own."""
    text, attempts = MergedText(is_labelled=count_logs(job, choice) > 1), dict[str, int]()

    def write(piece: Piece) -> bytes:
        label, attempt = piece.log.label, piece.log.pod.attempt
        before = b""
        if attempts.setdefault(label, attempt) < attempt:
            attempts[label], before = attempt, text.end_line(label)
            before += text.add(label, f"(attempt {attempt})\n".encode() * mark_attempts)
        return before + (text.end(label) if piece.is_last else text.add(label, piece.chunk))

    return Follower(job, choice).start(is_wanted, write)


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
        self._output: queue.Queue[Piece] = queue.Queue(64)
        self._threads: dict[tuple[object, str], threading.Thread] = {}
        self._latest: dict[str, threading.Thread] = {}  # by label
        self._over: set[object] = set()  # pods that will write no more
        self._pods: dict[object, Pod] = {}  # the pods' latest rows
        self._closed = False

    def start(
        self,
        is_wanted: Callable[[], bool],
        write: Callable[[Piece], bytes],
        ending: Callable[[], bytes] = bytes,
    ) -> Iterator[bytes]:
        """A response's body: what `write` makes of each piece, and then `ending` if the logs have ended."""
        chunks = self._run(is_wanted, write, ending)
        next(chunks)  # while a refusal can still become the answer's status
        return chunks

    def _run(
        self, is_wanted: Callable[[], bool], write: Callable[[Piece], bytes], ending: Callable[[], bytes]
    ) -> Iterator[bytes]:
        if not _followers.acquire(blocking=False):
            raise TooMany("too many logs are being followed; try again later")
        try:
            yield b""
            yield b""  # sends the headers
            while is_wanted():
                is_last = self._look() and not any(each.is_alive() for each in self._threads.values())
                until = time.monotonic() + _POLL_SECONDS
                with suppress(queue.Empty):
                    while is_last or time.monotonic() < until:
                        if chunk := write(self._output.get(block=not is_last, timeout=_POLL_SECONDS)):
                            yield chunk
                if is_last:
                    yield ending()
                    return
        finally:
            self._closed = True
            _followers.release()

    def _look(self) -> bool:
        """Starts on new pods, and says whether there will be no more."""
        row = Job.objects.filter(id=self._job.id).values_list("phase", "placements").first()
        phase, self.placements = row or (None, 0)
        for log in chosen_logs(self._job, self._choice, must_exist=False, followed=self._threads):
            self._pods[log.pod.id] = log.pod
            if log.pod.gone or log.pod.phase in (PodPhase.SUCCEEDED, PodPhase.FAILED):
                self._over.add(log.pod.id)
            if log.pod.uid and (log.pod.id, log.container) not in self._threads:
                thread = threading.Thread(
                    target=self._pump, args=[log, self._latest.get(log.label)], daemon=True
                )
                self._threads[log.pod.id, log.container] = self._latest[log.label] = thread
                thread.start()
        has_whole_attempt = self._choice.attempt is not None and len(self._threads) >= self._count
        return has_whole_attempt or phase in (None, *FINAL_PHASES, Phase.ABORTED)

    def _pump(self, log: Log, earlier: threading.Thread | None) -> None:
        def goes_on() -> bool:
            return not self._closed and log.pod.id not in self._over

        if earlier:
            earlier.join(_HANDOVER_SECONDS)
        spec = next(
            each["template"]["spec"] for each in self._job.spec["tasks"] if each["name"] == log.pod.task
        )
        stream = LogStream(log, spec, self._choice.tail, lambda: self._pods[log.pod.id], goes_on)
        self._send(Piece(log))
        if all(self._send(Piece(log, chunk)) for chunk in stream.chunks() if chunk):
            self._send(Piece(log, is_last=True))

    def _send(self, piece: Piece) -> bool:
        while not self._closed:
            with suppress(queue.Full):
                self._output.put(piece, timeout=1)
                return True
        return False
