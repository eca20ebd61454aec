"""A placeholder's manifest. It has a task's size and constraints, and nothing else of the job's."""

from collections import Counter
from hashlib import blake2b

import orjson
from django.conf import settings

from batchyard.cluster.interface import Object, PodRef
from batchyard.cluster.labels import INSTALLATION_LABEL, SCHEDULER_NAME
from batchyard_scheduler.model.autoscaling import PLACEHOLDER_LABEL, Placeholders
from batchyard_scheduler.model.neighbours import PodTerm, Spread
from batchyard_scheduler.model.resources import format_resources
from batchyard_scheduler.model.selectors import REQUIRED, Term

_NOBODY = 65534


def placeholder_manifests(installation: str, group: Placeholders) -> dict[PodRef, Object]:
    """A name has a digest of the manifest, since a pod that must change is replaced."""
    labels, spec = {**group.labels, INSTALLATION_LABEL: installation}, _spec(group)
    digest = blake2b(orjson.dumps((labels, spec), option=orjson.OPT_SORT_KEYS), digest_size=5).hexdigest()
    stem = f"placeholder-{group.labels[PLACEHOLDER_LABEL][-10:]}-{digest}"
    refs = (PodRef(settings.PLACEHOLDER_NAMESPACE, f"{stem}-{index}") for index in range(group.replicas))
    return {
        ref: {"apiVersion": "v1", "kind": "Pod", "metadata": ref._asdict() | {"labels": labels}, "spec": spec}
        for ref in refs
    }


def _spec(group: Placeholders) -> Object:
    size = format_resources(group.request)
    container = {
        "name": "placeholder",
        "image": settings.HELPER_IMAGE,
        "command": ["true"],
        "resources": {"requests": size, "limits": size},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    selector, terms = _split_selector(group.node_terms)
    affinity = {
        "nodeAffinity": all(terms) and {"nodeSelectorTerms": list(map(_expressions, terms))},
        "podAffinity": [_pod_term(each) for each in group.pod_terms if not each.repels],
        "podAntiAffinity": [_pod_term(each) for each in group.pod_terms if each.repels],
    }
    return {
        # No other scheduler takes the pod, and no Batchyard adopts one that has an installation's label.
        "schedulerName": SCHEDULER_NAME,
        "containers": [container],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _NOBODY,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "nodeSelector": selector,
        "affinity": {kind: {REQUIRED: rules} for kind, rules in affinity.items() if rules},
        "tolerations": [each._asdict() for each in group.tolerations],
        "topologySpreadConstraints": list(map(_spread, group.spreads)),
    }


def _split_selector(terms: tuple[Term, ...]) -> tuple[dict[str, str], list[Term]]:
    """Takes out what a `nodeSelector` can say, which is where people and policies look first."""
    counts = Counter(
        each for term in terms for each in term if each.operator == "In" and len(each.values) == 1
    )
    common = [each for each, count in counts.items() if count == len(terms)]
    rest = [tuple(each for each in term if each not in common) for term in terms]
    return {each.key: each.values[0] for each in common}, rest


def _expressions(term: Term) -> Object:
    return {
        "matchExpressions": [
            {"key": each.key, "operator": each.operator, "values": list(each.values)} for each in term
        ]
    }


def _pod_term(term: PodTerm) -> Object:
    written = {
        "labelSelector": _expressions(term.selector or ()),
        "topologyKey": term.topology_key,
        "namespaces": list(term.namespaces),
    }
    if term.namespace_selector is not None:
        written["namespaceSelector"] = _expressions(term.namespace_selector)
    return written


def _spread(spread: Spread) -> Object:
    return {
        "labelSelector": _expressions(spread.selector or ()),
        "topologyKey": spread.topology_key,
        "maxSkew": spread.max_skew,
        "minDomains": spread.min_domains,
        "whenUnsatisfiable": "DoNotSchedule",
        "nodeAffinityPolicy": "Honor" if spread.honours_affinity else "Ignore",
        "nodeTaintsPolicy": "Honor" if spread.honours_taints else "Ignore",
    }
