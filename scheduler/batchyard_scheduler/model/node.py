from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from batchyard_scheduler.model.resources import LARGEST_AMOUNT, PODS, Resources, parse_resources

DEFAULT_MAX_PODS = 110


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class Toleration(NamedTuple):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    @classmethod
    def read(cls, written: Mapping[str, Any]) -> "Toleration":
        return cls(**{name: written[name] for name in cls._fields if written.get(name)})

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


@dataclass(frozen=True, slots=True)
class Node:
    """The fields of a node that placement depends on. A heartbeat changes none of them."""

    name: str
    allocatable: Resources
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    ready: bool = True
    cordoned: bool = False
    created_at: float = field(default=0.0, compare=False, metadata={"sparse": True})

    @classmethod
    def from_manifest(cls, manifest: Mapping[str, Any]) -> "Node":
        """A node that reports no Ready condition counts as ready, as it does for kube-scheduler."""
        metadata, spec, status = (manifest.get(part) or {} for part in ("metadata", "spec", "status"))
        allocatable = {PODS: DEFAULT_MAX_PODS} | parse_resources(
            status.get("allocatable") or status.get("capacity")
        )
        conditions, created = status.get("conditions") or (), metadata.get("creationTimestamp")
        return cls(
            name=metadata["name"],
            allocatable={name: min(amount, LARGEST_AMOUNT) for name, amount in allocatable.items()},
            labels=metadata.get("labels") or {},
            taints=tuple(
                Taint(taint["key"], taint.get("value", ""), taint["effect"])
                for taint in spec.get("taints") or ()
            ),
            ready=all(each["status"] == "True" for each in conditions if each["type"] == "Ready"),
            cordoned=bool(spec.get("unschedulable")),
            created_at=datetime.fromisoformat(created).timestamp() if created else 0.0,
        )
