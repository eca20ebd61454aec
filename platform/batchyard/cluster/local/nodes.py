import os
import platform
import re
import subprocess
from typing import NamedTuple

import psutil

from batchyard.cluster.interface import Object
from batchyard.manifests.files import read_file
from batchyard.manifests.kinds import admit_all
from batchyard_scheduler.model.devices import GPU, GPU_MEMORY_LABEL, without_devices
from batchyard_scheduler.model.pod_size import pod_request
from batchyard_scheduler.model.quantity import ONE_GPU, parse_amount

VIRTUAL_LABEL = "batchyard.io/virtual"
_MOST_GPUS = 4096


class LocalNode(NamedTuple):
    manifest: Object
    gpus: list[str]  # as CUDA_VISIBLE_DEVICES names them


def local_nodes(file: str | None) -> list[LocalNode]:
    if file is None:
        return [_this_machine()]
    return [_virtual(each.manifest) for each in admit_all(read_file(file), ["Node"])]


def whole_gpus(pod_spec: Object) -> int:
    return without_devices(pod_request(pod_spec)).get(GPU, 0) // ONE_GPU


def _virtual(node: Object) -> LocalNode:
    metadata = node["metadata"]
    metadata["labels"] = {
        "kubernetes.io/hostname": metadata["name"],
        **metadata.get("labels", {}),
        VIRTUAL_LABEL: "true",
    }
    gpus = parse_amount(GPU, node["status"]["allocatable"].get(GPU, 0)) // ONE_GPU
    return LocalNode(node, [str(index) for index in range(min(gpus, _MOST_GPUS))])


def _this_machine() -> LocalNode:
    gpus = _real_gpus()
    size = {
        "cpu": str(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1),
        "memory": f"{psutil.virtual_memory().total // 2**20}Mi",
        "ephemeral-storage": f"{psutil.disk_usage('/').total // 2**20}Mi",
    }
    labels = {
        "kubernetes.io/hostname": "local",
        "kubernetes.io/os": platform.system().lower(),
        "kubernetes.io/arch": {"x86_64": "amd64", "aarch64": "arm64"}.get(
            platform.machine(), platform.machine()
        ),
    }
    if memory := gpus and re.findall(
        r"^\d+$", _nvidia_smi("--query-gpu=memory.total", "--format=csv,noheader,nounits"), re.MULTILINE
    ):
        labels[GPU_MEMORY_LABEL] = min(memory, key=int)
    status = {"allocatable": size | ({GPU: str(len(gpus))} if gpus else {})}
    return LocalNode({"metadata": {"name": "local", "labels": labels}, "status": status}, gpus)


def _real_gpus() -> list[str]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [each for each in visible.replace(" ", "").split(",") if each and not each.startswith("-")]
    return re.findall(r"^GPU (\d+):", _nvidia_smi("-L"), re.MULTILINE)


def _nvidia_smi(*arguments: str) -> str:
    try:
        return subprocess.run(
            ["nvidia-smi", *arguments], capture_output=True, text=True, timeout=20, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return ""
