"""The three resources that are added up and drawn, in units small enough to multiply by seconds."""

from typing import NamedTuple

from batchyard_scheduler.model.quantity import ONE_GPU, is_gpu
from batchyard_scheduler.model.resources import Resources

_MOST = 2**31  # of one node or pod, so that no sum leaves 64 bits


class Measure(NamedTuple):
    column: str
    title: str
    unit: str
    per_unit: int  # stored units in one that is shown


MEASURES = {
    "gpu": Measure("gpu", "GPU", "GPUs", ONE_GPU),
    "cpu": Measure("cpu", "CPU", "cores", 1000),
    "memory": Measure("memory", "Memory", "GiB", 1024),
}


def measure(amounts: Resources) -> tuple[int, ...]:
    """Thousandths of a GPU of any maker, millicores and MiB."""
    gpus = sum(amount for name, amount in amounts.items() if is_gpu(name))
    return tuple(min(each, _MOST) for each in (gpus, amounts.get("cpu", 0), amounts.get("memory", 0) >> 20))
