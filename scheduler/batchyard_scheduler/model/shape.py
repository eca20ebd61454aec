import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from batchyard_scheduler.model.node import Taint
from batchyard_scheduler.model.pod_size import pod_request
from batchyard_scheduler.model.resources import Resources

NODE_NAME_FIELD = "metadata.name"
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()
    is_field: bool = False

    def holds(self, value: str | None) -> bool:
        match self.operator, self.values:
            case "In", values:
                return value in values
            case "NotIn", values:
                return value not in values
            case "Exists", _:
                return value is not None
            case "DoesNotExist", _:
                return value is None
            case ("Gt" | "Lt") as operator, (bound,) if value and all(
                map(_INTEGER.fullmatch, (value, bound))
            ):
                return int(value) > int(bound) if operator == "Gt" else int(value) < int(bound)
        return False


class Toleration(NamedTuple):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


Term = tuple[Requirement, ...]


@dataclass(frozen=True)
class PodShape:
    """All of a pod that matters to placement. Pods of one shape fit the same nodes."""

    request: Resources
    selector: Term = ()
    required_affinity: tuple[Term, ...] | None = None  # a node must match one of the terms
    tolerations: tuple[Toleration, ...] = ()

    @cached_property
    def fingerprint(self) -> str:
        return repr(self)

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> "PodShape":
        labels = sorted((spec.get("nodeSelector") or {}).items())
        selector = [Requirement(key, "In", (value,)) for key, value in labels]
        if node_name := spec.get("nodeName"):
            selector.append(Requirement(NODE_NAME_FIELD, "In", (node_name,), is_field=True))
        node_affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
        required = node_affinity.get("requiredDuringSchedulingIgnoredDuringExecution")
        return cls(
            request=pod_request(spec),
            selector=tuple(selector),
            required_affinity=tuple(map(_term, required["nodeSelectorTerms"])) if required else None,
            tolerations=tuple(
                Toleration(**{name: entry[name] for name in Toleration._fields if entry.get(name)})
                for entry in spec.get("tolerations") or ()
            ),
        )


def _term(term: Mapping[str, Any]) -> Term:
    return tuple(
        Requirement(entry["key"], entry["operator"], tuple(entry.get("values") or ()), group == "matchFields")
        for group in ("matchExpressions", "matchFields")
        for entry in term.get(group) or ()
    )
