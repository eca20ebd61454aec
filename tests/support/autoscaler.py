"""Stands in for Cluster Autoscaler and Karpenter, by the rules that docs/operators/autoscaling.md lists.

It shares no code with the scheduler. A pod must meet the rules of both, so that it would do for either.
"""

from collections import Counter
from typing import NamedTuple

from kubernetes.utils import parse_quantity

HOSTNAME = "kubernetes.io/hostname"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PRIORITY_CUTOFF = -10


class Verdict(NamedTuple):
    more: int  # nodes to add
    unneeded: list[str]


def judge(nodes, pods, template):
    """Packs the pending pods on the nodes that exist, and the rest on new ones like `template`."""
    bound = [
        each
        for each in pods
        if each["spec"].get("nodeName") and each["status"]["phase"] not in ("Succeeded", "Failed")
    ]
    hosts = [
        (node, [each for each in bound if each["spec"]["nodeName"] == node["metadata"]["name"]])
        for node in nodes
    ]
    for pod in filter(_wants_a_node, pods):
        for node, guests in [*hosts, (template, [])]:
            if _fits(pod, node, guests):
                hosts += [(node, guests)] * (node is template and not guests)
                guests.append(pod)
                break
    unneeded = [node["metadata"]["name"] for node, guests in hosts if not guests]
    return Verdict(len(hosts) - len(nodes), unneeded)


def _wants_a_node(pod):
    metadata, spec, status = pod["metadata"], pod["spec"], pod["status"]
    conditions = {(each["type"], each["status"], each.get("reason")) for each in status.get("conditions", ())}
    owners = {each["kind"] for each in metadata.get("ownerReferences", ())}
    names_a_node = any(
        "matchFields" in term or any(each["key"] == HOSTNAME for each in term["matchExpressions"])
        for term in _node_terms(spec)
    )
    return (
        ("PodScheduled", "False", "Unschedulable") in conditions
        and not (spec.get("nodeName") or status.get("nominatedNodeName") or "deletionTimestamp" in metadata)
        and not (owners & {"DaemonSet", "Node"} or names_a_node or spec.get("schedulingGates"))
        and spec.get("priority", 0) >= _PRIORITY_CUTOFF
    )


def _fits(pod, node, guests):
    spec, labels, taints = pod["spec"], node["metadata"].get("labels", {}), node["spec"].get("taints", ())
    asked = sum(map(_request, [pod, *guests]), Counter())
    return (
        spec.get("nodeSelector", {}).items() <= labels.items()
        and any(_selects(term, labels) for term in _node_terms(spec))
        and all(any(_tolerates(each, taint) for each in spec.get("tolerations", ())) for taint in taints)
        and all(
            amount <= parse_quantity(node["status"]["allocatable"].get(name, 0))
            for name, amount in asked.items()
        )
        and not any(_repels(pod, guest) or _repels(guest, pod) for guest in guests)
    )


def _node_terms(spec):
    required = spec.get("affinity", {}).get("nodeAffinity", {}).get(_REQUIRED)
    return required["nodeSelectorTerms"] if required else [{"matchExpressions": []}]


def _selects(selector, labels):
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        {
            "In": labels.get(each["key"]) in each.get("values", ()),
            "NotIn": labels.get(each["key"]) not in each.get("values", ()),
            "Exists": each["key"] in labels,
            "DoesNotExist": each["key"] not in labels,
        }[each["operator"]]
        for each in selector.get("matchExpressions", ())
    )


def _tolerates(toleration, taint):
    return (
        toleration.get("key", taint["key"]) == taint["key"]
        and toleration.get("effect", taint["effect"]) == taint["effect"]
        and (toleration.get("operator") == "Exists" or toleration.get("value") == taint.get("value"))
    )


def _repels(pod, other):
    return any(
        term["topologyKey"] == HOSTNAME
        and other["metadata"]["namespace"] in term.get("namespaces", [pod["metadata"]["namespace"]])
        and _selects(term["labelSelector"], other["metadata"].get("labels", {}))
        for term in pod["spec"].get("affinity", {}).get("podAntiAffinity", {}).get(_REQUIRED, ())
    )


def _request(pod):
    requests = (each["resources"].get("requests", {}) for each in pod["spec"]["containers"])
    amounts = (Counter({name: parse_quantity(text) for name, text in each.items()}) for each in requests)
    return sum(amounts, Counter(pods=1))
