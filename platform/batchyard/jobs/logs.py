"""A job's logs, read from its pods."""

from collections.abc import Iterator
from typing import NamedTuple

from batchyard.cluster import log_source
from batchyard.cluster.interface import ClusterError, PodRef
from batchyard.errors import Missing, Unavailable
from batchyard.jobs.models import Job, Pod
from batchyard.jobs.pod_manifest import pod_name
from batchyard.manifests.field import nearest


class LogChoice(NamedTuple):
    task: str | None = None
    index: int | None = None  # type: ignore[assignment]
    attempt: int | None = None  # the latest of each replica, if not given
    container: str | None = None  # every one, if not given
    tail: int | None = None


def read_logs(job: Job, choice: LogChoice) -> Iterator[bytes]:
    """Where there are several logs, each line starts with the name of its own."""
    logs = _chosen(job, choice)
    chunks = _read(job, logs, choice.tail)
    try:
        first = next(chunks, b"")  # while an error can still become the answer's status
    except ClusterError as error:
        raise Unavailable(f"the logs cannot be read: {error}") from None
    return _rest(first, chunks)


def _chosen(job: Job, choice: LogChoice) -> list[tuple[Pod, str, str]]:
    specs = {task["name"]: task["template"]["spec"] for task in job.spec["tasks"]}
    if choice.task is not None and choice.task not in specs:
        raise Missing(f"job {job.name} has no task {choice.task}{nearest(choice.task, specs)}")
    containers = {
        task: [each["name"] for each in spec.get("initContainers", []) + spec["containers"]]
        for task, spec in specs.items()
        if choice.task in (None, task)
    }
    known = {name for names in containers.values() for name in names}
    if choice.container is not None and choice.container not in known:
        raise Missing(f"job {job.name} has no container {choice.container}{nearest(choice.container, known)}")
    numbers = {key: value for key in ("index", "attempt") if (value := getattr(choice, key)) is not None}
    pods = job.pods.filter(task__in=containers, **numbers).order_by("attempt")
    latest = {(list(specs).index(pod.task), pod.index): pod for pod in pods}
    if numbers and not latest:
        raise Missing(
            f"job {job.name} has no pod with {' and '.join(f'{k} {v}' for k, v in numbers.items())}"
        )
    return [
        (pod, name, f"{pod.task}-{pod.index}" + (f"/{name}" if len(containers[pod.task]) > 1 else ""))
        for _, pod in sorted(latest.items())
        for name in containers[pod.task]
        if choice.container in (None, name)
    ]


def _read(job: Job, logs: list[tuple[Pod, str, str]], tail: int | None) -> Iterator[bytes]:
    source = log_source()
    for pod, container, label in logs:
        name = pod_name(job.name, job.id, pod.task, pod.index, pod.attempt)
        chunks = source.read(PodRef(job.namespace, name), container, tail)
        try:
            yield from _prefixed(chunks, f"[{label}] ".encode()) if len(logs) > 1 else chunks
        except ClusterError as error:
            if error.status != 404:
                raise
            if pod.uid:
                yield f"[{label}] (the pod has been deleted, and its log with it)\n".encode()


def _prefixed(chunks: Iterator[bytes], prefix: bytes) -> Iterator[bytes]:
    at_line_start = True
    for chunk in filter(None, chunks):
        yield (prefix if at_line_start else b"") + chunk[:-1].replace(b"\n", b"\n" + prefix) + chunk[-1:]
        at_line_start = chunk.endswith(b"\n")
    if not at_line_start:
        yield b"\n"


def _rest(first: bytes, chunks: Iterator[bytes]) -> Iterator[bytes]:
    yield first
    try:
        yield from chunks
    except ClusterError as error:
        yield f"\n(the rest cannot be read: {error})\n".encode()
