"""Which nodes are worth a write. Each one goes to etcd and to everything that watches nodes."""

from collections.abc import Mapping
from datetime import UTC, datetime
from math import inf

from batchyard.cluster.interface import Object
from batchyard.config.utilisation import Collection
from batchyard.manifests.metric_names import UTILISATION_SECONDS, PromQuery
from batchyard_scheduler.config import Config
from batchyard_scheduler.model.quantity import MAX_QUANTITY
from batchyard_scheduler.model.readings import READ_AT, Readings
from batchyard_scheduler.model.selectors import is_metric

Patch = dict[str, str | None]  # of annotations; None removes

_NOISE = 0.2  # of a reading that is no percentage
_SPARE_ROUNDS = 3  # that may fail before a reading that has not changed goes stale


def plan_writes(
    nodes: list[Object],
    measured: Mapping[str, Mapping[str, float]],
    now: float,
    collection: Collection,
    config: Config,
) -> dict[str, Patch]:
    """By node: first those that have crossed a threshold, then those with the oldest readings."""
    renew_after = config.stale_reading_seconds - _SPARE_ROUNDS * UTILISATION_SECONDS
    due = []
    for node in nodes:
        if not (values := measured.get(node["name"])):
            continue  # what it has goes stale by itself
        new = {key: _rounded(value, collection.queries[key]) for key, value in values.items()}
        old = Readings.from_manifest({"metadata": node}) or Readings({})
        at = -inf if old.at is None else old.at
        has_crossed = any(
            (old.values.get(key, 0) > most) != (new[key] > most)
            for key, most in config.usage_thresholds.items()
            if key in new
        )
        if (
            has_crossed
            or abs(now - at) >= renew_after
            or any(_has_moved(old.values.get(key), new[key], collection.queries[key]) for key in new)
        ):
            due.append((not has_crossed, at, node["name"], node, new))
    due.sort(key=lambda each: each[:3])
    return {name: _patch(node, new, now, collection) for *_, name, node, new in due[: collection.max_writes]}


def _rounded(value: float, query: PromQuery) -> float:
    """A rate's extrapolation can take a percentage a little beyond either end."""
    value = min(max(0.0, value), 100 if query.is_percent else MAX_QUANTITY / 2)
    return round(value, 1) if query.is_percent else float(f"{value:.4g}")


def _has_moved(old: float | None, new: float, query: PromQuery) -> bool:
    if old is None:
        return True
    return old != new and abs(new - old) >= max(query.min_change, 0 if query.is_percent else old * _NOISE)


def _patch(node: Object, values: Mapping[str, float], now: float, collection: Collection) -> Patch:
    """The new time would vouch for a reading that was not taken again, so that one goes."""
    patch: Patch = {key: None for key in node.get("annotations") or () if is_metric(key)}
    for key, value in values.items():
        patch[key] = f"{value:.9f}".rstrip("0").rstrip(".") + "%" * collection.queries[key].is_percent
    return patch | {READ_AT: datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")}
