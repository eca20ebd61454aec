"""What `edit` can change in a job's spec: its queue, its time limit, its GPU models and its pods' size."""

from copy import deepcopy
from typing import Any

from batchyard.jobs.admission.gpu_models import asks_for_gpus, read_gpu_models
from batchyard.jobs.spec import JobSpec
from batchyard.manifests.durations import read_whole_seconds
from batchyard.manifests.field import Field, nearest
from batchyard.manifests.quantities import read_quantity
from batchyard.queues.admission import queue_name
from batchyard_client.durations import format_seconds
from batchyard_scheduler.model.quantity import GPU_MEMORY, is_gpu

_SIZES = ("gpus", "cpu", "memory")
EDITABLE = ("queue", "timeLimit", "gpuModels", *_SIZES)
RESIZING = (*EDITABLE[1:], "task", "container")  # what the retry of a flow takes
_GROUPS = ("limits", "requests")


def edited_spec(spec: JobSpec, arguments: Field) -> JobSpec:
    """Returns a copy, which must be admitted again. A zero removes a limit, and `[]` the GPU models."""
    arguments.only(*EDITABLE, "task", "container")
    if not any(arguments[key] for key in EDITABLE):
        arguments.fail(f"give at least one of {', '.join(EDITABLE)}")
    spec = deepcopy(spec)
    if arguments["queue"]:
        spec["queue"] = queue_name(arguments["queue"].required())
    if arguments["timeLimit"]:
        spec["activeDeadlineSeconds"] = read_whole_seconds(arguments["timeLimit"])
        if not spec["activeDeadlineSeconds"]:
            del spec["activeDeadlineSeconds"]
    if any(arguments[key] for key in _SIZES):
        for container in _chosen_containers(spec, arguments):
            _resize(container, arguments)
    if arguments["gpuModels"]:
        spec["gpuModels"] = read_gpu_models(arguments["gpuModels"])
    elif not asks_for_gpus(spec["tasks"]):
        spec.pop("gpuModels", None)
    return spec


def editable_values(spec: JobSpec) -> dict[str, str]:
    """All that an edit can change in an admitted spec, by its name in events and in the audit log."""
    limit = spec.get("activeDeadlineSeconds")
    values = {
        "queue": spec["queue"],
        "time limit": format_seconds(limit) if limit else "",
        "GPU models": ",".join(spec.get("gpuModels", ())),
    }
    containers = _containers(spec)
    for task, container in containers:
        place = f" of {task}/{container['name']}" if len(containers) > 1 else ""
        limits, requests = (container.get("resources", {}).get(group, {}) for group in _GROUPS)
        values |= {f"{name}{place}": amount for name, amount in (requests | limits).items()}
        values |= {
            f"{name} request{place}": amount
            for name, amount in requests.items()
            if limits.get(name, amount) != amount
        }
    return values


def changes_between(before: JobSpec, after: JobSpec) -> dict[str, tuple[str, str]]:
    """The `editable_values` that differ, each before and after. An absent one is empty."""
    old, new = editable_values(before), editable_values(after)
    pairs = {key: (old.get(key, ""), new.get(key, "")) for key in old | new}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _containers(spec: JobSpec) -> list[tuple[str, dict[str, Any]]]:
    return [
        (task.get("name", ""), each)
        for task in spec["tasks"]
        for each in task["template"]["spec"]["containers"]
    ]


def _chosen_containers(spec: JobSpec, arguments: Field) -> list[dict[str, Any]]:
    """The first container of each task, unless one is named. Tasks of different sizes must be told apart."""
    task, container = arguments["task"].text(), arguments["container"].text()
    containers = _containers(spec)
    tasks = list(dict.fromkeys(name for name, _ in containers))
    if task and task not in tasks:
        arguments["task"].fail(f"there is no task {task}{nearest(task, tasks)}")
    chosen: dict[str, dict[str, Any]] = {}
    for name, each in containers:
        if task in ("", name) and container in ("", each["name"]):
            chosen.setdefault(name, each)
    if not chosen:
        hint = nearest(container, [each["name"] for _, each in containers])
        arguments["container"].fail(f"there is no container {container}{hint}")
    first, *others = chosen.values()
    if any(each.get("resources") != first.get("resources") for each in others):
        arguments["task"].fail(f"is required, since the tasks {', '.join(chosen)} differ in size")
    return [first, *others]


def _resize(container: dict[str, Any], arguments: Field) -> None:
    """Sets the limit, the request or both: whichever the container has, or else the limit."""
    resources = container["resources"] = container.get("resources") or {}
    names = {"gpus": next(iter(_gpu_names(container)), "nvidia.com/gpu"), "cpu": "cpu", "memory": "memory"}
    for key, name in names.items():
        if not arguments[key]:
            continue
        amount = read_quantity(arguments[key], name)
        for group in _GROUPS if key == "gpus" else ():
            (resources.get(group) or {}).pop(GPU_MEMORY, None)
        if key == "memory" and amount != "0" and str(arguments[key].value).isdigit() and len(amount) < 7:
            written = arguments[key].value
            arguments[key].fail(f"is {written} bytes; add a unit, as in {written}Mi or {written}Gi")
        for group in [each for each in _GROUPS if name in (resources.get(each) or ())] or ["limits"]:
            resources[group] = (resources.get(group) or {}) | {name: amount}
            if amount == "0":
                del resources[group][name]


def _gpu_names(container: dict[str, Any]) -> list[str]:
    resources = container.get("resources") or {}
    return [name for group in _GROUPS for name in resources.get(group) or () if is_gpu(name)]
