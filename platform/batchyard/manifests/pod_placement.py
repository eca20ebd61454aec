"""The parts of a pod that choose its node."""

import re

from batchyard.manifests.field import Field
from batchyard.manifests.metadata import check_qualified_name, dns_label, label_value, read_labels
from batchyard.manifests.metric_terms import check_metric_requirement
from batchyard_scheduler.model.selectors import NODE_NAME_FIELD, PREFERRED, REQUIRED, is_metric

TAINT_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")

_SET_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_PER_POD_LABELS = ("batchyard.io/index", "batchyard.io/attempt", "volcano.sh/task-index")
_MOST_RULES = 100  # of one kind in a pod: each is worked out over all nodes


def check_placement(spec: Field) -> None:
    read_labels(spec["nodeSelector"])
    for toleration in spec["tolerations"].items():
        _check_toleration(toleration)
    affinity = spec["affinity"]
    if required := affinity["nodeAffinity"][REQUIRED]:
        for term in required["nodeSelectorTerms"].required().items():
            _check_node_term(term)
    for term in _weighted(affinity["nodeAffinity"][PREFERRED], "preference"):
        _check_node_term(term)
    for group in (affinity["podAffinity"], affinity["podAntiAffinity"]):
        for term in _rules(group[REQUIRED]) + _weighted(group[PREFERRED], "podAffinityTerm"):
            _check_pod_rule(term)
            _check_selector(term["namespaceSelector"])
            for namespace in term["namespaces"].items():
                dns_label(namespace)
    _check_spreads(spec["topologySpreadConstraints"])
    for container in spec["initContainers"].items() + spec["containers"].items():
        for port in container["ports"].items():
            port["hostPort"].integer(high=65535)


def _rules(field: Field) -> list[Field]:
    if len(rules := field.items()) > _MOST_RULES:
        field.fail(f"has {len(rules)} entries, and the limit is {_MOST_RULES}")
    return rules


def _weighted(field: Field, key: str) -> list[Field]:
    for each in _rules(field):
        each["weight"].required().integer(low=1, high=100)
    return [each[key] for each in field.items()]


def _check_toleration(toleration: Field) -> None:
    operator = toleration["operator"].choice(("Equal", "Exists"), "Equal")
    toleration["effect"].choice(TAINT_EFFECTS)
    if key := toleration["key"].text():
        check_qualified_name(toleration["key"], key)
    elif operator != "Exists":
        toleration["operator"].fail("must be Exists when there is no key")
    if label_value(toleration["value"]) and operator == "Exists":
        toleration["value"].fail("must be empty when the operator is Exists")


def _check_node_term(term: Field) -> None:
    for requirement in term["matchExpressions"].items():
        if is_metric(requirement["key"].text()):
            check_metric_requirement(requirement)
        else:
            _check_requirement(requirement, (*_SET_OPERATORS, "Gt", "Lt"))
    for requirement in term["matchFields"].items():
        requirement["key"].required().choice((NODE_NAME_FIELD,))
        requirement["operator"].required().choice(("In", "NotIn"))
        if len(requirement["values"].items()) != 1:
            requirement["values"].fail("must be one node name")


def _check_requirement(requirement: Field, operators: tuple[str, ...]) -> None:
    check_qualified_name(requirement["key"], requirement["key"].text())
    values = requirement["values"]
    match requirement["operator"].required().choice(operators):
        case "In" | "NotIn":
            for value in values.required().items():
                label_value(value)
        case "Gt" | "Lt":
            if len(values.items()) != 1 or not re.fullmatch(r"[0-9]{1,18}", values.value[0]):
                values.fail("must be one whole number, in quotes, when the operator is Gt or Lt")
        case operator if values.value:
            values.fail(f"must be empty when the operator is {operator}")


def _check_selector(selector: Field) -> None:
    read_labels(selector["matchLabels"])
    for requirement in selector["matchExpressions"].items():
        _check_requirement(requirement, _SET_OPERATORS)


def _check_pod_rule(rule: Field) -> None:
    check_qualified_name(rule["topologyKey"], rule["topologyKey"].required().text())
    selector = rule["labelSelector"]
    _check_selector(selector)
    keys = rule["matchLabelKeys"].items() + rule["mismatchLabelKeys"].items()
    if not selector:
        (selector.fail if keys else selector.warn)("is missing, so the rule is about no pod at all")
    for key in keys:
        check_qualified_name(key, key.text())
    keys += [each["key"] for each in selector["matchExpressions"].items()]
    keys += [value.holding(key) for key, value in selector["matchLabels"].entries()]
    for key in keys:
        if key.value in _PER_POD_LABELS:
            key.warn(f"{key.value} is set after a pod's node is chosen, so this rule never sees it")


def _check_spreads(field: Field) -> None:
    seen = set()
    for spread in _rules(field):
        _check_pod_rule(spread)
        spread["maxSkew"].required().integer(low=1)
        mode = spread["whenUnsatisfiable"].required().choice(("DoNotSchedule", "ScheduleAnyway"))
        if spread["minDomains"] and spread["minDomains"].integer(low=1) and mode != "DoNotSchedule":
            spread["minDomains"].fail("needs whenUnsatisfiable: DoNotSchedule")
        for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
            spread[policy].choice(("Honor", "Ignore"))
        if (identity := (spread["topologyKey"].value, mode)) in seen:
            spread.fail("repeats the topologyKey and whenUnsatisfiable of an earlier constraint")
        seen.add(identity)
