"""Constraints between pods: affinity, anti-affinity, topology spread and host ports."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from batchyard_scheduler.model.pod_size import is_sidecar
from batchyard_scheduler.model.selectors import PREFERRED, REQUIRED, Requirement, Term, label_selector

_EVERY_ADDRESS = "0.0.0.0"


class PodTerm(NamedTuple):
    """One term of pod affinity or anti-affinity."""

    selector: Term | None
    topology_key: str
    repels: bool = False
    weight: int = 0  # a required term has none
    namespaces: tuple[str, ...] = ()
    namespace_selector: Term | None = None
    same_keys: tuple[str, ...] = ()
    other_keys: tuple[str, ...] = ()

    @property
    def is_attraction(self) -> bool:
        """Whether this is a term of required affinity."""
        return not (self.repels or self.weight)

    def of_pod(self, namespace: str, labels: Mapping[str, str]) -> "PodTerm":
        """Returns the term with the namespace and label keys of its own pod filled in."""
        selector = narrowed(self.selector, labels, self.same_keys, self.other_keys)
        is_local = not self.namespaces and self.namespace_selector is None
        return self._replace(selector=selector, namespaces=(namespace,) if is_local else self.namespaces)


class Spread(NamedTuple):
    selector: Term | None
    topology_key: str
    max_skew: int = 1
    is_required: bool = True
    min_domains: int = 1
    honours_affinity: bool = True
    honours_taints: bool = False
    same_keys: tuple[str, ...] = ()


class HostPort(NamedTuple):
    port: int
    protocol: str = "TCP"
    address: str = _EVERY_ADDRESS

    def clashes_with(self, other: "HostPort") -> bool:
        addresses = {self.address, other.address}
        return self[:2] == other[:2] and (len(addresses) == 1 or _EVERY_ADDRESS in addresses)


def narrowed(
    selector: Term | None, labels: Mapping[str, str], same: tuple[str, ...], other: tuple[str, ...] = ()
) -> Term | None:
    """Returns the selector with `matchLabelKeys` and `mismatchLabelKeys` applied."""
    if selector is None:
        return None
    return selector + tuple(
        Requirement(key, operator, (labels[key],))
        for operator, keys in (("In", same), ("NotIn", other))
        for key in keys
        if key in labels
    )


def pod_terms(spec: Mapping[str, Any]) -> Iterator[PodTerm]:
    for group, written in (spec.get("affinity") or {}).items():
        if group == "nodeAffinity" or not written:
            continue
        weighted = [(0, term) for term in written.get(REQUIRED) or ()]
        weighted += [(each["weight"], each["podAffinityTerm"]) for each in written.get(PREFERRED) or ()]
        for weight, term in weighted:
            yield PodTerm(
                label_selector(term.get("labelSelector")),
                term["topologyKey"],
                repels=group == "podAntiAffinity",
                weight=weight,
                namespaces=tuple(term.get("namespaces") or ()),
                namespace_selector=label_selector(term.get("namespaceSelector")),
                same_keys=tuple(term.get("matchLabelKeys") or ()),
                other_keys=tuple(term.get("mismatchLabelKeys") or ()),
            )


def spreads(spec: Mapping[str, Any]) -> Iterator[Spread]:
    for each in spec.get("topologySpreadConstraints") or ():
        yield Spread(
            label_selector(each.get("labelSelector")),
            each["topologyKey"],
            each["maxSkew"],
            is_required=each["whenUnsatisfiable"] == "DoNotSchedule",
            min_domains=each.get("minDomains") or 1,
            honours_affinity=each.get("nodeAffinityPolicy") != "Ignore",
            honours_taints=each.get("nodeTaintsPolicy") == "Honor",
            same_keys=tuple(each.get("matchLabelKeys") or ()),
        )


def host_ports(spec: Mapping[str, Any]) -> Iterator[HostPort]:
    for container in (*filter(is_sidecar, spec.get("initContainers") or ()), *(spec.get("containers") or ())):
        for each in container.get("ports") or ():
            if port := each.get("hostPort") or (spec.get("hostNetwork") and each.get("containerPort")):
                yield HostPort(port, each.get("protocol") or "TCP", each.get("hostIP") or _EVERY_ADDRESS)
