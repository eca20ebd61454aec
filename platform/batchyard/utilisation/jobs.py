"""Works out each running job's use from series about pods and GPUs."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from django.db import transaction

from batchyard.cluster.gpu_holders import holder_ref
from batchyard.cluster.interface import PodRef
from batchyard.core.bulk import chunks, insert_rows
from batchyard.jobs.devices import uses_of
from batchyard.jobs.models import Pod
from batchyard.jobs.pods.manifest import pod_name
from batchyard.jobs.state import PodPhase
from batchyard.leadership.models import Installation
from batchyard.reports import idle_gpus, use
from batchyard.reports.measures import measure
from batchyard.reports.models import Node, NodeGpus
from batchyard.reports.use import GpuReading, Reading, Use
from batchyard.utilisation.prometheus import Sample
from batchyard_scheduler.model.devices import SHARE, node_of_shared_gpu
from batchyard_scheduler.model.quantity import ONE_GPU

_IDLE_PERCENT = 1


class _Pod(NamedTuple):
    id: UUID
    job: UUID
    node: str
    gpus: float
    cpu: float
    memory: int
    is_share: bool


class _Gpu:
    def __init__(self, labels: Mapping[str, str]) -> None:
        self.node = labels.get("Hostname") or labels.get("hostname", "")
        self.index = "/".join(filter(None, (labels.get("gpu"), labels.get("GPU_I_ID"))))
        self.figures: dict[str, float] = {}
        self.pods: set[_Pod] = set()


def record_use(samples: Mapping[str, list[Sample]], now: datetime) -> None:
    """`samples` are the answers to `JOB_QUERIES`."""
    pods, sharers = _running_pods()
    gpus = _gpus(samples, {ref: [pod] for ref, pod in pods.items()} | sharers)
    on_gpus: dict[_Pod, list[_Gpu]] = {}
    for gpu in gpus:
        for pod in gpu.pods:
            on_gpus.setdefault(pod, []).append(gpu)
    cpu, memory = (
        {pods[ref]: each.value for each in samples.get(name, ()) if (ref := _ref(each.labels)) in pods}
        for name in ("cpu", "memory")
    )
    by_job: dict[UUID, list[_Pod]] = {}
    for pod in pods.values():
        by_job.setdefault(pod.job, []).append(pod)
    readings = {key: _reading(each, on_gpus, cpu, memory) for key, each in by_job.items()}
    use.record({key: each for key, each in readings.items() if each}, now)
    _record_gpus(gpus)
    idle_gpus.enforce(now)


def _running_pods() -> tuple[dict[PodRef, _Pod], dict[PodRef, list[_Pod]]]:
    """Also returns the sharers of each holder, since DCGM knows a shared GPU only as its holder's."""
    pods, sharers = dict[PodRef, _Pod](), dict[PodRef, list[_Pod]]()
    installation = str(Installation.objects.get().uid)
    rows = Pod.objects.filter(gone=False, phase=PodPhase.RUNNING).values_list(
        "id", "job_id", "node", "request", "devices", "name", "job__namespace", "job__name", "task",
        "index", "attempt",
    )  # fmt: skip
    for key, job, node, request, devices, name, namespace, job_name, task, index, attempt in rows.iterator():
        shared = next((each.device for each in uses_of(devices) if each.claim == SHARE), "")
        amounts = measure(request)[0] / ONE_GPU, request.get("cpu", 0) / 1000, request.get("memory", 0)
        pod = _Pod(key, job, node, *amounts, bool(shared))
        pods[PodRef(namespace, name or pod_name(job_name, job, task, index, attempt))] = pod
        if node_of_shared_gpu(shared):
            sharers.setdefault(holder_ref(installation, namespace, shared), []).append(pod)
    return pods, sharers


def _ref(labels: Mapping[str, str]) -> PodRef:
    """Prometheus renames an exporter's own labels, unless the scrape honours them."""
    prefix = "exported_" if "exported_pod" in labels else ""
    return PodRef(
        labels.get(f"{prefix}namespace") or labels.get("namespace", ""), labels.get(f"{prefix}pod", "")
    )


def _gpus(samples: Mapping[str, list[Sample]], users: Mapping[PodRef, list[_Pod]]) -> list[_Gpu]:
    gpus: dict[tuple[str | None, ...], _Gpu] = {}
    for name in ("gpu", "gpuMemory"):
        for labels, value in samples.get(name, ()):
            key = tuple(map(labels.get, ("UUID", "GPU_I_ID", "gpu", "Hostname", "hostname")))
            gpu = gpus.get(key) or gpus.setdefault(key, _Gpu(labels))
            gpu.figures[name] = max(value, gpu.figures.get(name, 0))
            gpu.pods.update(each for each in users.get(_ref(labels), ()) if each.gpus)
    return list(gpus.values())


def _reading(
    pods: list[_Pod],
    on_gpus: Mapping[_Pod, list[_Gpu]],
    cpu: Mapping[_Pod, float],
    memory: Mapping[_Pod, float],
) -> Reading | None:
    used, gpu_memory, measured, is_idle = [], [], 0.0, any(pod.gpus for pod in pods)
    for pod in (each for each in pods if each.gpus):
        own = on_gpus.get(pod, [])
        read = [each for each in own if "gpu" in each.figures]
        size = min(1.0, pod.gpus / max(1, len(own)))  # of each: a MIG device is less than a GPU
        for gpu in own:
            # Nothing tells a GPU's sharers apart, so each gets a part of its readings by its share.
            part = pod.gpus / sum(each.gpus for each in gpu.pods)
            if "gpu" in gpu.figures:
                used.append(gpu.figures["gpu"] / 100 * part * (1 if pod.is_share else size))
            if "gpuMemory" in gpu.figures:
                gpu_memory.append(gpu.figures["gpuMemory"] * part)
        measured += size * len(read)
        is_idle &= len(read) >= max(pod.gpus, len(own)) and all(
            each.figures["gpu"] < _IDLE_PERCENT for each in read
        )
    figures = [_sum(each) for each in (used, gpu_memory, map(cpu.get, pods), map(memory.get, pods))]
    if all(each is None for each in figures):
        return None
    asked = (round(sum(getattr(pod, name) for pod in pods), 3) for name in ("gpus", "cpu", "memory"))
    return Reading(Use(*figures, *asked), measured, is_idle)


def _sum(figures: Iterable[float | None]) -> float | None:
    present = [each for each in figures if each is not None]
    return round(sum(present), 3) if present else None


@transaction.atomic
def _record_gpus(gpus: list[_Gpu]) -> None:
    nodes, by_node = set(Node.objects.values_list("id", flat=True)), dict[str, list[GpuReading]]()
    for gpu in sorted(gpus, key=lambda each: (len(each.index), each.index)):
        if (node := next((each.node for each in gpu.pods), gpu.node)) in nodes:
            percent, memory = map(gpu.figures.get, ("gpu", "gpuMemory"))
            pods = sorted(str(each.id) for each in gpu.pods)
            by_node.setdefault(node, []).append(
                GpuReading(index=gpu.index, percent=percent, memory=memory, pods=pods)
            )
    stored = dict(NodeGpus.objects.values_list("node", "gpus"))
    changed = [name for name in stored.keys() | by_node.keys() if stored.get(name) != by_node.get(name)]
    for names in chunks(changed, 900):
        NodeGpus.objects.filter(node__in=names).delete()
    insert_rows(NodeGpus, ("node", "gpus"), [(name, by_node[name]) for name in changed if name in by_node])
