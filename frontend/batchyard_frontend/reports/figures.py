"""Amounts as people read them, and the bars that show them."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from django.http import HttpRequest

from batchyard.reports.measures import MEASURES, Measure
from batchyard.reports.models import Capacity
from batchyard_scheduler.model.quantity import is_bytes, is_gpu, per_unit

_TITLES = {
    "nvidia.com/gpu": "GPU",
    "cpu": "CPU",
    "memory": "Memory",
    "pods": "Pods",
    "ephemeral-storage": "Disk",
}
_PARTS = {"used": "Batchyard", "others": "Others", "free": "Free", "out": "Offline"}


class Part(NamedTuple):
    kind: str
    title: str
    amount: str
    x: str
    width: str


class Gauge(NamedTuple):
    title: str
    taken: str
    size: str
    percent: int
    parts: list[Part]


def number(value: float) -> str:
    if 0 < value < 0.005:
        return "<0.01"
    text = f"{value:,.{0 if value >= 1000 else 1 if value >= 10 else 2}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def quantity(resource: str, amount: int) -> str:
    if is_bytes(resource) and amount:
        power = min(5, max(2, (amount.bit_length() - 1) // 10))
        return f"{number(amount / 1024**power)} {' KMGTP'[power]}iB"
    return number(amount / per_unit(resource))


def gauges(resources: Mapping[str, Mapping[str, int]]) -> list[Gauge]:
    """Takes each resource's allocatable, used, others and free. The rest is on nodes that take no pods."""
    names = sorted(resources, key=lambda name: (not is_gpu(name), name not in ("cpu", "memory"), name))
    return [_gauge(name, resources[name]) for name in names if resources[name]["allocatable"]]


def choice(request: HttpRequest, parameter: str, choices: Collection[str], default: str = "") -> str:
    return given if (given := request.GET.get(parameter, "")) in choices else default


def chosen_measure(request: HttpRequest, capacity: Capacity) -> Measure:
    has_gpus = any(is_gpu(name) and each["allocatable"] for name, each in capacity.resources.items())
    return MEASURES[
        choice(request, "resource", MEASURES, "cpu" if capacity.states and not has_gpus else "gpu")
    ]


def _gauge(name: str, amounts: Mapping[str, int]) -> Gauge:
    size, taken = amounts["allocatable"], amounts["used"] + amounts["others"]
    amounts = {**amounts, "out": max(0, size - taken - amounts["free"])}
    parts, x = [], 0.0
    for kind, title in _PARTS.items():
        width = 100 * amounts[kind] / max(size, taken)
        if width or kind in ("used", "free"):
            parts.append(Part(kind, title, quantity(name, amounts[kind]), f"{x:.2f}%", f"{width:.2f}%"))
        x += width
    return Gauge(
        _TITLES.get(name, name), quantity(name, taken), quantity(name, size), 100 * taken // size, parts
    )
