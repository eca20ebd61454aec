"""Several logs at once, as they are written, through restarts, until the job stops."""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from batchyard.cluster.pod_spec import all_containers
from batchyard.core.errors import NotFound, TooMany
from batchyard.jobs.models import Job, Pod
from batchyard.jobs.state import FINAL_PHASES, Phase, PodPhase
from batchyard.logs.reading import Log, LogChoice, chosen_logs
from batchyard.logs.stream import LogStream

MOST_FOLLOWERS = 24  # in one web process, where each takes a thread
MOST_LOGS = 64
_POLL_SECONDS = 0.3
_LONGEST_LINE = 64 * 1024
_followers = threading.BoundedSemaphore(MOST_FOLLOWERS)


def follow_logs(job: Job, choice: LogChoice, is_wanted: Callable[[], bool]) -> Iterator[bytes]:
    chosen_logs(job, choice._replace(index=None, attempt=None))  # refuses a bad name while it still can
    tasks = [task for task in job.spec["tasks"] if choice.task in (None, task["name"])]
    if choice.index is not None and all(choice.index >= task["replicas"] for task in tasks):
        raise NotFound(f"job {job.name} has no pod with index {choice.index}")
    count = sum(
        (task["replicas"] if choice.index is None else 1)
        * (1 if choice.container else len(all_containers(task["template"]["spec"])))
        for task in tasks
    )
    if count > MOST_LOGS:
        raise TooMany(
            f"at most {MOST_LOGS} logs can be followed at once, not {count}; choose a task or an index"
        )
    chunks = _Follower(job, choice, is_labelled=count > 1).run(is_wanted)
    next(chunks)
    return chunks


class _Follower:
    def __init__(self, job: Job, choice: LogChoice, is_labelled: bool) -> None:
        self._job = job
        self._choice = choice
        self._is_labelled = is_labelled
        self._output: queue.Queue[bytes] = queue.Queue(64)
        self._threads: dict[tuple[object, str], threading.Thread] = {}
        self._over: set[object] = set()  # pods that will write no more
        self._pods: dict[object, Pod] = {}  # the pods' latest rows
        self._closed = False

    def run(self, is_wanted: Callable[[], bool]) -> Iterator[bytes]:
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
                        yield self._output.get(block=not is_last, timeout=_POLL_SECONDS)
                if is_last:
                    return
        finally:
            self._closed = True
            _followers.release()

    def _look(self) -> bool:
        """Starts on new pods, and says whether there will be no more."""
        phase = Job.objects.filter(id=self._job.id).values_list("phase", flat=True).first()
        for log in chosen_logs(self._job, self._choice, must_exist=False, followed=self._threads):
            self._pods[log.pod.id] = log.pod
            if log.pod.gone or log.pod.phase in (PodPhase.SUCCEEDED, PodPhase.FAILED):
                self._over.add(log.pod.id)
            if log.pod.uid and (log.pod.id, log.container) not in self._threads:
                thread = threading.Thread(target=self._pump, args=[log], daemon=True)
                self._threads[log.pod.id, log.container] = thread
                thread.start()
        return phase in (None, *FINAL_PHASES, Phase.ABORTED)

    def _pump(self, log: Log) -> None:
        def goes_on() -> bool:
            return not self._closed and log.pod.id not in self._over

        spec = next(
            each["template"]["spec"] for each in self._job.spec["tasks"] if each["name"] == log.pod.task
        )
        stream = LogStream(log, spec, self._choice.tail, lambda: self._pods[log.pod.id], goes_on)
        prefix, rest = f"[{log.label}] ".encode() * self._is_labelled, b""
        for chunk in filter(None, stream.chunks()):
            *lines, rest = (rest + chunk).split(b"\n") if prefix else (chunk,)
            if prefix and len(rest) > _LONGEST_LINE:
                lines, rest = [*lines, rest], b""
            if not self._send(b"".join(prefix + line + b"\n" for line in lines) if prefix else chunk):
                return
        if prefix and rest:
            self._send(prefix + rest + b"\n")

    def _send(self, chunk: bytes) -> bool:
        while not self._closed:
            with suppress(queue.Full):
                self._output.put(chunk, timeout=1)
                return True
        return False
