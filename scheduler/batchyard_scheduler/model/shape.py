from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from batchyard_scheduler.model.neighbours import HostPort, PodTerm, Spread, host_ports, pod_terms, spreads
from batchyard_scheduler.model.node import Taint
from batchyard_scheduler.model.pod_size import pod_request
from batchyard_scheduler.model.resources import Resources, is_device
from batchyard_scheduler.model.selectors import (
    NODE_NAME_FIELD,
    PREFERRED,
    REQUIRED,
    Requirement,
    Term,
    equal_to,
    node_term,
)
from batchyard_scheduler.model.volumes import PodVolume, pod_volumes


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


class Preference(NamedTuple):
    weight: int
    term: Term


class Reach(NamedTuple):
    """What decides the nodes on which a pod can ever run, besides its queue's pool."""

    selector: Term = ()
    affinity: tuple[Term, ...] | None = None
    tolerations: tuple[Toleration, ...] = ()
    devices: tuple[tuple[str, int], ...] = ()
    gpu_models: tuple[str, ...] = ()


@dataclass(frozen=True)
class PodShape:
    """All of a pod's spec that matters to placement."""

    request: Resources
    selector: Term = ()
    required_affinity: tuple[Term, ...] | None = None  # a node must match one of the terms
    tolerations: tuple[Toleration, ...] = ()
    preferred_affinity: tuple[Preference, ...] = ()
    pod_terms: tuple[PodTerm, ...] = ()
    spreads: tuple[Spread, ...] = ()
    ports: tuple[HostPort, ...] = ()
    volumes: tuple[PodVolume, ...] = ()
    numa_policy: str = "none"
    uncounted: tuple[str, ...] = ()  # requested resources that only an extender accounts for
    unsupported: tuple[str, ...] = ()  # fields of the spec that Batchyard does not support

    @cached_property
    def fingerprint(self) -> str:
        return repr(self)

    @cached_property
    def reach(self) -> Reach:
        devices = tuple(each for each in self.request.items() if is_device(each[0]))
        return Reach(self.selector, self.required_affinity, self.tolerations, devices)

    @cached_property
    def attractions(self) -> tuple[PodTerm, ...]:
        return tuple(term for term in self.pod_terms if term.is_attraction)

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> "PodShape":
        selector = equal_to(spec.get("nodeSelector"))
        if node_name := spec.get("nodeName"):
            selector += (Requirement(NODE_NAME_FIELD, "In", (node_name,), is_field=True),)
        node_affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
        required = node_affinity.get(REQUIRED)
        return cls(
            request=pod_request(spec),
            selector=selector,
            required_affinity=tuple(map(node_term, required["nodeSelectorTerms"])) if required else None,
            tolerations=tuple(
                Toleration(**{name: entry[name] for name in Toleration._fields if entry.get(name)})
                for entry in spec.get("tolerations") or ()
            ),
            preferred_affinity=tuple(
                Preference(each["weight"], node_term(each["preference"]))
                for each in node_affinity.get(PREFERRED) or ()
            ),
            pod_terms=tuple(pod_terms(spec)),
            spreads=tuple(spreads(spec)),
            ports=tuple(host_ports(spec)),
            volumes=pod_volumes(spec),
            unsupported=("resourceClaims",) if spec.get("resourceClaims") else (),
        )
