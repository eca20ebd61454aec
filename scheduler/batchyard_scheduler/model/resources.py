"""Amounts by resource name. A missing name means zero."""

from collections.abc import Iterable, Mapping

from batchyard_scheduler.model.quantity import format_amount, saturated_amount

Resources = Mapping[str, int]

# Every pod asks for one, so a node's pod limit and a quota on pods need no code of their own.
PODS = "pods"
# The most that a node has or a pod takes. 32 PiB is beyond any real one, and leaves an int64 room for sums.
LARGEST_AMOUNT = 2**55
UNLIMITED = LARGEST_AMOUNT  # a `deserved` amount from which on it counts as having no limit


def parse_resources(quantities: Mapping[str, str | float] | None) -> dict[str, int]:
    return {name: saturated_amount(name, quantity) for name, quantity in (quantities or {}).items()}


def format_resources(amounts: Resources) -> dict[str, str]:
    return {name: format_amount(name, amount) for name, amount in sorted(amounts.items())}


def add_to(total: dict[str, int], amounts: Resources, times: int = 1) -> None:
    """Drops zeros, so that equal totals compare equal whatever their history."""
    for name, amount in amounts.items():
        if result := total.get(name, 0) + amount * times:
            total[name] = result
        else:
            total.pop(name, None)


def sum_of(parts: Iterable[tuple[Resources, int]]) -> dict[str, int]:
    total: dict[str, int] = {}
    for amounts, times in parts:
        add_to(total, amounts, times)
    return total


def raise_to(total: dict[str, int], floor: Resources) -> None:
    for name, amount in floor.items():
        if amount > total.get(name, 0):
            total[name] = amount


def dominant_share(used: Resources, total: Resources) -> float:
    largest = 0.0
    for name, amount in used.items():
        if (whole := total.get(name)) and amount / whole > largest:
            largest = amount / whole
    return largest


def dominant_resource(request: Resources, total: Resources) -> str:
    dominant, largest = PODS, -1.0
    for name, amount in request.items():
        if (share := amount / whole if (whole := total.get(name)) else 0.0) > largest:
            dominant, largest = name, share
    return dominant


def is_device(resource: str) -> bool:
    return "/" in resource
