"""A job's `gpuModels`, as far as they can be checked without the cluster."""

from collections.abc import Iterable

from batchyard.jobs.spec import TaskSpec
from batchyard.manifests.field import Field
from batchyard.manifests.metadata import label_value
from batchyard_scheduler.model.quantity import is_gpu
from batchyard_scheduler.model.shape import PodShape

MAX_MODELS = 20


def read_gpu_models(field: Field) -> list[str]:
    if len(entries := field.items()) > MAX_MODELS:
        field.fail(f"has {len(entries):,} entries; the limit is {MAX_MODELS}")
    return list(dict.fromkeys(label_value(each.required()) for each in entries))


def asks_for_gpus(tasks: Iterable[TaskSpec]) -> bool:
    shapes = (PodShape.from_spec(task["template"]["spec"]) for task in tasks)
    return any(shape.varies or any(map(is_gpu, shape.request)) for shape in shapes)
