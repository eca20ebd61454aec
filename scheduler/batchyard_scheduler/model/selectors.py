"""Choosing nodes, pods and namespaces by label."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

NODE_NAME_FIELD = "metadata.name"
METRIC_PREFIX = "metrics."
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()
    is_field: bool = False

    @property
    def is_metric(self) -> bool:
        return is_metric(self.key)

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


Term = tuple[Requirement, ...]


def is_metric(key: str) -> bool:
    """`metrics.example.com/tier` is an ordinary label."""
    return key.startswith(METRIC_PREFIX) and "/" not in key


def selects(selector: Term | None, labels: Mapping[str, str]) -> bool:
    """None selects nothing, and an empty selector everything."""
    return selector is not None and all(each.holds(labels.get(each.key)) for each in selector)


def equal_to(labels: Mapping[str, str] | None) -> Term:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted((labels or {}).items()))


def node_term(term: Mapping[str, Any]) -> Term:
    return tuple(
        Requirement(entry["key"], entry["operator"], tuple(entry.get("values") or ()), group == "matchFields")
        for group in ("matchExpressions", "matchFields")
        for entry in term.get(group) or ()
    )


def label_selector(written: Mapping[str, Any] | None) -> Term | None:
    return None if written is None else equal_to(written.get("matchLabels")) + node_term(written)


def anchor_of(selector: Term) -> Requirement | None:
    """A requirement by which the matches can be looked up."""
    return next((each for each in reversed(selector) if each.operator == "In"), None)
