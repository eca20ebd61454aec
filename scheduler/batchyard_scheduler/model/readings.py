"""A node's live utilisation, as its `metrics.*` annotations give it."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from batchyard_scheduler.model.quantity import QuantityError, parse_quantity
from batchyard_scheduler.model.selectors import is_metric

READ_AT = "batchyard.io/metrics-at"


class Readings(NamedTuple):
    values: Mapping[str, float]  # by annotation
    at: float | None = None  # readings with no time never go stale

    @classmethod
    def from_manifest(cls, node: Mapping[str, Any]) -> "Readings | None":
        """Ignores values that cannot be parsed, since anybody may have written the annotations."""
        notes = node["metadata"].get("annotations") or {}
        values = {
            key: value
            for key, text in notes.items()
            if is_metric(key) and (value := parse_reading(text)) is not None
        }
        at = parse_time(notes[READ_AT]) if READ_AT in notes else None
        return cls(values, at) if values and (at is not None or READ_AT not in notes) else None


def parse_reading(text: str) -> float | None:
    """`60%` is 60, and `100M` is 100,000,000."""
    try:
        return float(parse_quantity(text.removesuffix("%")))
    except QuantityError:
        return None


def parse_time(text: str) -> float | None:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return None
    return time.timestamp() if time.tzinfo else None
