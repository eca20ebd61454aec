"""The nodes that a queue is tied to: our `nodeSelector`, and Volcano's `affinity` to node groups."""

from collections.abc import Mapping
from typing import Any

from batchyard.manifests.field import Field
from batchyard.manifests.metadata import label_value, read_labels
from batchyard_scheduler.model.selectors import PREFERRED, REQUIRED, Requirement, Term, equal_to

POOL_FIELDS = ("nodeSelector", "affinity")
GROUP_LABEL = "volcano.sh/nodegroup-name"

_OPERATORS = {"nodeGroupAffinity": "In", "nodeGroupAntiAffinity": "NotIn"}


def read_pool(spec: Field) -> dict[str, Any]:
    """Without what is empty."""
    affinity: dict[str, dict[str, list[str]]] = {}
    for side, lists in spec["affinity"].only(*_OPERATORS).entries():
        for strength, groups in lists.only(REQUIRED, PREFERRED).entries():
            if names := [label_value(each.required()) for each in groups.items()]:
                affinity.setdefault(side, {})[strength] = names
    found = {"nodeSelector": read_labels(spec["nodeSelector"]), "affinity": affinity}
    return {key: value for key, value in found.items() if value}


def required_nodes(spec: Mapping[str, Any]) -> Term:
    return equal_to(spec.get("nodeSelector")) + _groups(spec, REQUIRED)


def preferred_nodes(spec: Mapping[str, Any]) -> Term:
    return _groups(spec, PREFERRED)


def contradiction_in(pool: Term) -> str | None:
    """A label for which no value meets all the requirements."""
    for listed in (each for each in pool if each.operator == "In"):
        rivals = [each for each in pool if each.key == listed.key]
        if not any(all(each.holds(value) for each in rivals) for value in listed.values):
            return listed.key
    return None


def describe_nodes(term: Term) -> list[str]:
    verbs = {"In": "is", "NotIn": "is not"}
    return [f"{each.key} {verbs[each.operator]} {' or '.join(each.values)}" for each in term]


def _groups(spec: Mapping[str, Any], strength: str) -> Term:
    return tuple(
        Requirement(GROUP_LABEL, operator, tuple(groups))
        for side, operator in _OPERATORS.items()
        if (groups := spec.get("affinity", {}).get(side, {}).get(strength))
    )
