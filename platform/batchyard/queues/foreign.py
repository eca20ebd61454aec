"""Queues in KAI's form, and Volcano's older way of writing a tree, turned into our own fields."""

import math
from typing import Any

from batchyard.manifests.field import Field, show
from batchyard.manifests.quantities import UNLIMITED_WORD
from batchyard_scheduler.model.quantity import format_amount

_UNLIMITED = -1
# KAI counts millicores, megabytes and GPUs.
_KAI_RESOURCES = {"cpu": ("cpu", 1), "memory": ("memory", 10**6), "gpu": ("nvidia.com/gpu", 1000)}
_KAI_PRIORITY = 100


def from_kai(spec: Field) -> Field:
    spec.only("displayName", "parentQueue", "priority", "preemptMinRuntime", "reclaimMinRuntime", "resources")
    spec.warn_of(["displayName"])
    spec["resources"].required().only(*_KAI_RESOURCES)
    ours: dict[str, Any] = {"capability": {}, "deserved": {}, "weight": {}}
    for key, (name, unit) in _KAI_RESOURCES.items():
        entry = spec["resources"][key].only("quota", "limit", "overQuotaWeight")
        if not entry["limit"]:
            entry["limit"].warn(f"is not set, which to KAI means 0: no pod that asks for {key} can run")
        for theirs, field in (("limit", "capability"), ("quota", "deserved")):
            if (amount := _number(entry[theirs], unit, lowest=_UNLIMITED)) is not None:
                ours[field][name] = format_amount(name, amount)
        ours["deserved"].setdefault(name, UNLIMITED_WORD)
        ours["weight"][name] = _number(entry["overQuotaWeight"], 1, lowest=0)
    ours |= {key: spec[key].value for key in ("preemptMinRuntime", "reclaimMinRuntime")}
    priority = spec["priority"].integer(_KAI_PRIORITY, low=-(10**9))
    return spec.holding(ours | {"parent": spec["parentQueue"].value, "priority": priority})


def hierarchy_of(metadata: Field) -> list[tuple[str, int]]:
    """Each level's name and weight, from below the root down to the queue itself."""
    path, weights = (
        metadata["annotations"][f"volcano.sh/{key}"] for key in ("hierarchy", "hierarchy-weights")
    )
    if not path.text():
        return []
    names, numbers = (
        path.text().split("/"),
        weights.text("/".join("1" for _ in path.text().split("/"))).split("/"),
    )
    if len(numbers) != len(names) or not all(
        each.isascii() and each.isdigit() and len(each) < 5 for each in numbers
    ):
        weights.fail(f"must be {len(names)} whole numbers joined by '/', not {show(weights.value)}")
    if names[0] != "root":
        names, numbers = ["root", *names], ["1", *numbers]
    return [("-".join(names[: level + 1]), int(numbers[level])) for level in range(1, len(names))]


def _number(field: Field, unit: int, lowest: int) -> int | None:
    """A KAI amount in our units, or None for unlimited. An absent one is 0."""
    value = field.value if field else 0
    if type(value) not in (int, float) or not (value == lowest or 0 <= value < 10**12):
        field.fail(
            f"must be a number from 0 up{', or -1 for unlimited' if lowest else ''}, not {show(value)}"
        )
    if value == _UNLIMITED:
        return None
    amount = math.floor(round(value * unit, 6))
    if unit == 1 and amount != value:
        field.warn(f"is rounded down to {amount}: Batchyard counts whole units")
    return int(amount)
