"""Kubernetes quantities as exact integers: thousandths of a CPU or GPU, whole units for the rest."""

import math
import re
from fractions import Fraction
from functools import lru_cache

MAX_QUANTITY = 2**63 - 1
ONE_GPU = 1000
GPU_MEMORY = "batchyard.io/gpu-memory"  # the resource that asks for a share of a GPU by its memory

_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", start=1)}
_DECIMAL = {letter: 1000**power for power, letter in enumerate("kMGTPE", start=1)}
_FACTORS: dict[str, Fraction | int] = {
    "": 1,
    "m": Fraction(1, 10**3),
    "u": Fraction(1, 10**6),
    "n": Fraction(1, 10**9),
    **_BINARY,
    **_DECIMAL,
}
_GRAMMAR = re.compile(
    r"([+-]?(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40}))(?:[eE]([+-]?\d{1,2})|([numkMGTPE]|[KMGTPE]i))?", re.ASCII
)
_ANY_SIZE = re.compile(r"([+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?)([numkMGTPE]|[KMGTPE]i)?", re.ASCII)


class QuantityError(ValueError):
    pass


@lru_cache(maxsize=8192)
def parse_quantity(text: str) -> Fraction:
    match = _GRAMMAR.fullmatch(text.strip())
    if not match:
        raise QuantityError(f"{text[:50]!r} is not a quantity; write it like 2, 0.5, 500m, 64Mi or 8Gi")
    number, exponent, suffix = match.groups()
    value = Fraction(number) * (Fraction(10) ** int(exponent) if exponent else _FACTORS[suffix or ""])
    if value < 0:
        raise QuantityError(f"{text} is negative")
    if value > MAX_QUANTITY:
        raise QuantityError(f"{text} is above the largest quantity, 2^63 - 1")
    return value


@lru_cache(maxsize=8192)
def parse_amount(resource: str, quantity: str | float) -> int:
    """Rounds up, as Kubernetes does."""
    value = parse_quantity(str(quantity))
    return math.ceil(value * per_unit(resource))


@lru_cache(maxsize=8192)
def saturated_amount(resource: str, quantity: str | float) -> int:
    """The cluster's quantities have no bounds, so one that is out of range gives the nearest amount."""
    try:
        return parse_amount(resource, quantity)
    except QuantityError:
        if not (match := _ANY_SIZE.fullmatch(str(quantity).strip())):
            raise
    value = float(match[1]) * _FACTORS[match[2] or ""] * per_unit(resource)
    return math.ceil(min(max(value, 0), MAX_QUANTITY))


def format_amount(resource: str, amount: int) -> str:
    """A short quantity that reads back as exactly `amount`, or as the largest one if a sum is beyond that."""
    if per_unit(resource) > 1:
        cores, millis = divmod(min(amount, MAX_QUANTITY * 1000), 1000)
        return f"{cores}.{millis:03}".rstrip("0").rstrip(".")
    amount = min(amount, MAX_QUANTITY)
    if amount and is_bytes(resource):
        exact = [
            f"{amount // size}{unit}" for unit, size in (_BINARY | _DECIMAL).items() if not amount % size
        ]
        return min(exact, key=len, default=str(amount))
    return str(amount)


def round_amount(resource: str, amount: int) -> int:
    """Rounds for display, since a share of memory is rarely a round number of bytes."""
    return amount - amount % 2**20 if is_bytes(resource) and amount % 10**6 and amount > 2**30 else amount


def describe_amount(resource: str, amount: int) -> str:
    """Formats for a message: `8 CPU`, `16Gi memory`, `4 nvidia.com/gpu`."""
    return f"{format_amount(resource, amount)} {describe_resource(resource)}"


def describe_resource(resource: str) -> str:
    return "CPU" if resource == "cpu" else resource


def per_unit(resource: str) -> int:
    """The amount that stands for a quantity of 1."""
    return 1000 if resource == "cpu" or is_gpu(resource.partition("@")[0]) else 1


def round_up_gpus(amount: float) -> int:
    """Rounds thousandths of a GPU up."""
    return math.ceil(amount / ONE_GPU) * ONE_GPU


def whole_unit(resource: str) -> int:
    """The amount in which the resource is usually given out."""
    return 1 if resource == "cpu" else per_unit(resource)


def is_gpu(resource: str) -> bool:
    return resource.endswith("/gpu")


def is_bytes(resource: str) -> bool:
    return resource in ("memory", "ephemeral-storage", "storage", GPU_MEMORY) or resource.startswith(
        "hugepages-"
    )
