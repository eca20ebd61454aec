import asyncio
import time
from asyncio import Event
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing, closing
from itertools import chain
from typing import NamedTuple

from batchyard.cluster import log_source
from batchyard.cluster.back_end import back_end
from batchyard.cluster.interface import ClusterError, PodRef
from batchyard.cluster.log_cursors import Continuation
from batchyard.cluster.log_gaps import LOST, gap
from batchyard.cluster.pod_spec import all_containers
from batchyard.core.errors import NotFound, Unavailable
from batchyard.core.threads import from_thread
from batchyard.jobs.models import Job, Pod
from batchyard.jobs.pods.manifest import pod_name
from batchyard.log_archive import Spool, has_copy, is_kept, kept_as, read_kept, read_running_copy
from batchyard.logs.merging import MergedText
from batchyard.manifests.field import nearest

_STORING_SECONDS = 5


class LogChoice(NamedTuple):
    task: str | None = None
    index: int | None = None  # type: ignore[assignment]
    attempt: int | None = None  # the latest of each replica, if not given
    container: str | None = None  # every one, if not given
    tail: int | None = None


class Log(NamedTuple):
    pod: Pod
    ref: PodRef
    container: str
    label: str

    @property
    def kept(self) -> PodRef:
        return kept_as(self.ref, self.pod.uid, is_adopted=bool(self.pod.name))


def read_logs(job: Job, choice: LogChoice) -> Iterator[bytes]:
    """Where there are several logs, each line starts with the name of its own."""
    chunks = filter(None, _read_all(chosen_logs(job, choice), choice.tail))
    try:
        first = next(chunks, b"")  # while an error can still become the answer's status
    except ClusterError as error:
        raise Unavailable(f"the logs cannot be read: {error}") from None
    return _rest(first, chunks)


def chosen_logs(
    job: Job, choice: LogChoice, must_exist: bool = True, followed: Iterable[tuple[object, str]] = ()
) -> list[Log]:
    """With `followed`, also every attempt since the earliest of those."""
    if job.logs_expired:
        raise NotFound(f"the logs of job {job.name} are past their retention, and have been deleted")
    specs = {task["name"]: task["template"]["spec"] for task in job.spec["tasks"]}
    if choice.task is not None and choice.task not in specs:
        raise NotFound(f"job {job.name} has no task {choice.task}{nearest(choice.task, specs)}")
    containers = {
        task: [each["name"] for each in all_containers(spec)]
        for task, spec in specs.items()
        if choice.task in (None, task)
    }
    known = {name for names in containers.values() for name in names}
    if choice.container is not None and choice.container not in known:
        raise NotFound(
            f"job {job.name} has no container {choice.container}{nearest(choice.container, known)}"
        )
    numbers = {key: value for key in ("index", "attempt") if (value := getattr(choice, key)) is not None}
    pods = list(job.pods.filter(task__in=containers, **numbers).order_by("id"))
    if numbers and must_exist and not pods:
        raise NotFound(
            f"job {job.name} has no pod with {' and '.join(f'{k} {v}' for k, v in numbers.items())}"
        )
    # An attempt that never reached the cluster has no log, so it does not hide the one before it.
    latest = {(pod.task, pod.index): pod for pod in sorted(pods, key=lambda pod: bool(pod.uid))}
    ids = {key for key, _ in followed}
    since = next((number for number, pod in enumerate(pods) if pod.id in ids), len(pods))
    return [
        Log(
            pod,
            PodRef(job.namespace, pod.name or pod_name(job.name, job.id, pod.task, pod.index, pod.attempt)),
            name,
            (pod.name or f"{pod.task}-{pod.index}") + (f"/{name}" if len(containers[pod.task]) > 1 else ""),
        )
        for pod in sorted(
            {*latest.values(), *pods[since:]},
            key=lambda pod: (list(specs).index(pod.task), pod.index, pod.attempt),
        )
        for name in containers[pod.task]
        if choice.container in (None, name)
    ]


def read_log(log: Log, tail: int | None, from_start: bool = True) -> Iterator[bytes]:
    """A copy that is not known to be whole is used only if the pod gives nothing.

    With `from_start`, it begins with what was copied while the container ran, which the pod may have lost.
    """
    has_text, error = False, None
    if not is_kept(log.kept, log.container):
        try:
            for chunk in filter(None, _read_pod(log, tail, from_start)):
                has_text = True
                yield chunk
        except ClusterError as failure:
            error = failure
    yield from _read_copy(log, tail, error, has_text)


async def follow_log(
    log: Log, tail: int | None, ended: Event, from_start: bool
) -> AsyncGenerator[bytes, None]:
    """Like `read_log`, until the container ends."""
    has_text, error = False, None
    if not await asyncio.to_thread(is_kept, log.kept, log.container):
        try:
            async with aclosing(_follow_pod(log, tail, ended, from_start)) as chunks:
                async for chunk in chunks:
                    has_text = has_text or bool(chunk)
                    yield chunk
        except ClusterError as failure:
            error = failure
    async for chunk in from_thread(_read_copy(log, tail, error, has_text)):
        yield chunk


def _read_copy(log: Log, tail: int | None, error: ClusterError | None, has_text: bool) -> Iterator[bytes]:
    """What follows a reading of the pod."""
    try:
        if error and not has_text and error.status in (404, LOST):
            _await_copy(log)
        if not has_text and has_copy(log.kept, log.container):
            yield from read_kept(log.kept, log.container, tail)
            return
        if error and not has_text and (copied := read_running_copy(log.kept, log.container)):
            with closing(copied[0]) as text:
                yield from text.text(tail)
    except OSError as failure:
        raise ClusterError(LOST, f"its copy in the log storage cannot be read: {failure.strerror}") from None
    if error:
        raise error


def _await_copy(log: Log) -> None:
    """A stopped pod can go a moment before the leader has stored the end of its log."""
    if log.pod.started_at and log.pod.dismissed_at:
        until = (log.pod.finished_at or log.pod.dismissed_at).timestamp() + _STORING_SECONDS
        while 0 < until - time.time() < 2 * _STORING_SECONDS and not has_copy(log.kept, log.container):
            time.sleep(0.1)


def _read_pod(log: Log, tail: int | None, from_start: bool) -> Iterator[bytes]:
    if not (copied := _running_copy(log, tail, from_start)):
        yield from log_source().read(log.ref, log.container, tail)
        return
    text, rest = copied
    with closing(text):
        new = map(rest.take, log_source().read(log.ref, log.container, None, rest.options))
        first = next(new, b"")  # if the pod cannot be read, a later copy may have more
        yield from chain(text.text(), [first], new)
        yield rest.finish()


async def _follow_pod(
    log: Log, tail: int | None, ended: Event, from_start: bool
) -> AsyncGenerator[bytes, None]:
    rest = None
    if copied := await asyncio.to_thread(_running_copy, log, tail, from_start):
        text, rest = copied
        with closing(text):
            async for chunk in from_thread(text.text()):
                yield chunk
    new = log_source().follow(log.ref, log.container, tail, ended, rest.options if rest else {})
    async with aclosing(new):
        async for chunk in new:
            yield rest.take(chunk) if rest else chunk


def _running_copy(log: Log, tail: int | None, from_start: bool) -> tuple[Spool, Continuation] | None:
    if log.pod.name and log.pod.gone:  # another pod may have the name by now
        raise ClusterError(404, f"pod {log.pod.name} has gone")
    is_wanted = from_start and tail is None and not back_end().has_exact_logs
    return read_running_copy(log.kept, log.container) if is_wanted else None


def missing_runs(count: int, after: bytes = b"") -> bytes:
    """A kubelet serves only a container's latest run. The local back end keeps them all."""
    if count <= 0 or back_end().has_exact_logs:
        return b""
    times = "once" if count == 1 else f"{count} times"
    return gap(f"a container of this pod restarted {times}, and what it wrote before may be missing", after)


def missing_rest(pod: Pod, error: ClusterError, after: bytes) -> bytes:
    if error.status in (404, LOST) and not (pod.started_at or after):
        return b""
    if error.status == 404 and not after:
        return gap("the pod has gone, and its log could not be kept")
    return gap(f"{'the rest of ' * bool(after)}this log cannot be read: {error}", after)


def _read_all(logs: list[Log], tail: int | None) -> Iterator[bytes]:
    text = MergedText(is_labelled=len(logs) > 1)
    for log in logs:
        chunks = _with_gaps_marked(log, tail, is_alone=len(logs) == 1)
        for chunk in chunks:
            yield text.add(log.label, chunk)
        yield text.end(log.label)


def _with_gaps_marked(log: Log, tail: int | None, is_alone: bool) -> Iterator[bytes]:
    """One lost node does not hide the other pods' logs. Without an API server, no more are tried."""
    first, last = missing_runs(log.pod.restarts) if tail != 0 else b"", b""
    try:
        for last in read_log(log, tail):
            yield first + last
            first = b""
    except ClusterError as error:
        if error.status == 0 or (is_alone and not last and error.status not in (404, LOST)):
            raise
        first += missing_rest(log.pod, error, last)
    if first:
        yield first


def _rest(first: bytes, chunks: Iterator[bytes]) -> Iterator[bytes]:
    yield first
    try:
        yield from chunks
    except ClusterError as error:
        yield f"\n(the rest cannot be read: {error})\n".encode()
