"""Affinity on `metrics.*` is ours alone: nodes have no such labels, and the API server refuses `60%`."""

from dataclasses import replace
from typing import Any

from batchyard_scheduler.model.selectors import PREFERRED, REQUIRED, Term, is_metric
from batchyard_scheduler.model.shape import PodShape


def without_metrics(affinity: dict[str, Any]) -> dict[str, Any]:
    """What the cluster is given. It allows every node that the whole affinity does."""
    if "nodeAffinity" not in affinity:
        return affinity
    node_affinity = dict(affinity["nodeAffinity"])
    if PREFERRED in node_affinity:
        node_affinity[PREFERRED] = [
            each for each in node_affinity[PREFERRED] if _stripped(each["preference"]) == each["preference"]
        ]
    if REQUIRED in node_affinity:
        written = node_affinity.pop(REQUIRED)["nodeSelectorTerms"]
        terms = [_stripped(term) for term in written]
        if all(any(term.values()) or term == before for term, before in zip(terms, written, strict=True)):
            node_affinity[REQUIRED] = {"nodeSelectorTerms": terms}
    return affinity | {"nodeAffinity": node_affinity}


def with_metrics_of(written: PodShape, admitted: PodShape) -> PodShape:
    """Puts them back into the shape that the cluster's admission gave."""
    required = admitted.required_affinity
    if written.required_affinity and written.required_affinity != required:
        own = written.required_affinity
        if any(map(_has_metric, own)):
            theirs = [()] if required is None else filter(None, required)
            required = tuple(first + second for first in theirs for second in own if second)
    missing = tuple(
        each
        for each in written.preferred_affinity
        if _has_metric(each.term) and each not in admitted.preferred_affinity
    )
    return replace(
        admitted, required_affinity=required, preferred_affinity=admitted.preferred_affinity + missing
    )


def _has_metric(term: Term) -> bool:
    return any(each.is_metric for each in term)


def _stripped(term: dict[str, Any]) -> dict[str, Any]:
    if "matchExpressions" not in term:
        return term
    return term | {
        "matchExpressions": [each for each in term["matchExpressions"] if not is_metric(each["key"])]
    }
