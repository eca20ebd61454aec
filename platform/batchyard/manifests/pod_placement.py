"""The parts of a pod that choose its node."""

import re

from batchyard.manifests.field import Field
from batchyard.manifests.metadata import check_qualified_name, label_value, read_labels
from batchyard_scheduler.model.shape import NODE_NAME_FIELD

METRIC_PREFIX = "metrics."
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
TAINT_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")

_UNHEEDED = "is not considered when Batchyard chooses a node"


def check_placement(spec: Field) -> None:
    read_labels(spec["nodeSelector"])
    for toleration in spec["tolerations"].items():
        _check_toleration(toleration)
    affinity = spec["affinity"]
    if required := affinity["nodeAffinity"][REQUIRED]:
        for term in required["nodeSelectorTerms"].required().items():
            _check_term(term)

    unheeded = [affinity["nodeAffinity"][PREFERRED], affinity["podAffinity"], affinity["podAntiAffinity"]]
    unheeded.append(spec["topologySpreadConstraints"])
    unheeded += [port["hostPort"] for each in spec["containers"].items() for port in each["ports"].items()]
    for field in unheeded:
        if field.value:
            field.warn(_UNHEEDED)
    for volume in spec["volumes"].items():
        for kind in ("persistentVolumeClaim", "ephemeral"):
            if volume[kind]:
                volume[kind].warn(f"where this volume can be mounted {_UNHEEDED}")


def _check_toleration(toleration: Field) -> None:
    operator = toleration["operator"].choice(("Equal", "Exists"), "Equal")
    toleration["effect"].choice(TAINT_EFFECTS)
    if key := toleration["key"].text():
        check_qualified_name(toleration["key"], key)
    elif operator != "Exists":
        toleration["operator"].fail("must be Exists when there is no key")
    if label_value(toleration["value"]) and operator == "Exists":
        toleration["value"].fail("must be empty when the operator is Exists")


def _check_term(term: Field) -> None:
    for requirement in term["matchExpressions"].items():
        key, values = requirement["key"].text(), requirement["values"]
        check_qualified_name(requirement["key"], key)
        if key.startswith(METRIC_PREFIX):
            requirement["key"].fail("cannot be required: Batchyard reads no node metrics")
        operators = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
        match requirement["operator"].required().choice(operators):
            case "In" | "NotIn":
                for value in values.required().items():
                    label_value(value)
            case "Gt" | "Lt":
                if len(values.items()) != 1 or not re.fullmatch(r"[0-9]{1,18}", values.value[0]):
                    values.fail("must be one whole number, in quotes, when the operator is Gt or Lt")
            case operator if values.value:
                values.fail(f"must be empty when the operator is {operator}")
    for requirement in term["matchFields"].items():
        requirement["key"].required().choice((NODE_NAME_FIELD,))
        requirement["operator"].required().choice(("In", "NotIn"))
        if len(requirement["values"].items()) != 1:
            requirement["values"].fail("must be one node name")
