"""The nodes that a queue is tied to: our `nodeSelector`, and Volcano's `affinity` to node groups."""

from collections.abc import Mapping
from typing import Any, cast

from batchyard.manifests.field import Field
from batchyard.manifests.metadata import label_value
from batchyard.queues.spec import QueueAffinity, QueueSpec
from batchyard_scheduler.model.selectors import PREFERRED, REQUIRED, Requirement, Term, equal_to

POOL_FIELDS = ("nodeSelector", "affinity")
GROUP_LABEL = "volcano.sh/nodegroup-name"

_OPERATORS = {"nodeGroupAffinity": "In", "nodeGroupAntiAffinity": "NotIn"}


def read_affinity(field: Field) -> QueueAffinity:
    """Empty lists of groups are left out."""
    affinity: dict[str, dict[str, list[str]]] = {}
    for side, lists in field.only(*_OPERATORS).entries():
        for strength, groups in lists.only(REQUIRED, PREFERRED).entries():
            if names := [label_value(each.required()) for each in groups.items()]:
                affinity.setdefault(side, {})[strength] = names
    return cast(QueueAffinity, affinity)  # `only` has checked the keys


def required_nodes(spec: QueueSpec) -> Term:
    return equal_to(spec.get("nodeSelector")) + _groups(spec, REQUIRED)


def preferred_nodes(spec: QueueSpec) -> Term:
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
