from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from batchyard_scheduler.model.devices import EXTENDED, GPU, Uses, without_devices
from batchyard_scheduler.model.dra import PodClaim
from batchyard_scheduler.model.neighbours import HostPort, PodTerm, Spread, host_ports, pod_terms, spreads
from batchyard_scheduler.model.node import Toleration
from batchyard_scheduler.model.pod_size import pod_request
from batchyard_scheduler.model.quantity import GPU_MEMORY, ONE_GPU, is_gpu
from batchyard_scheduler.model.resources import Resources, add_to, is_device, sum_of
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
    claims: tuple[PodClaim, ...] = field(default=(), metadata={"sparse": True})
    share: int = field(default=0, metadata={"sparse": True})  # thousandths of one GPU
    gpu_memory: int = field(default=0, metadata={"sparse": True})  # a share, by its bytes
    # The part of `request` that a share or claims stand for. Where it depends on the node, it is the least.
    device_request: Resources = field(default_factory=dict, metadata={"sparse": True})

    @cached_property
    def fingerprint(self) -> str:
        return repr(self)

    @cached_property
    def reach(self) -> Reach:
        devices = tuple(each for each in self.whole_request.items() if is_device(each[0]))
        return Reach(self.selector, self.required_affinity, self.tolerations, devices)

    @cached_property
    def is_share(self) -> bool:
        return bool(self.share or self.gpu_memory)

    @cached_property
    def varies(self) -> bool:
        """Whether what the pod counts as depends on the devices that it gets."""
        return bool(self.claims or self.gpu_memory)

    @cached_property
    def node_request(self) -> Resources:
        """What a node's own figures must have room for. The device table judges the rest."""
        named = self.device_request
        return without_devices(sum_of([(self.request, 1), (named, -1)]) if named else self.request)

    @cached_property
    def footprint(self) -> Resources:
        """The room that each of many such pods takes. A share of 0.4 takes 0.5, since two fill a GPU."""
        if not self.device_request:
            return self.node_request
        parts = {
            name: ONE_GPU // (ONE_GPU // amount) if is_gpu(name) and amount < ONE_GPU else amount
            for name, amount in self.device_request.items()
        }
        return sum_of([(self.node_request, 1), (parts, 1)])

    @cached_property
    def whole_request(self) -> Resources:
        """What a node must have, to run one such pod alone."""
        return in_whole_gpus(self.footprint)

    def request_with(self, uses: Uses) -> Resources:
        """What a pod counts as, once it has these devices."""
        if self.share and len(uses) == 1 and self.device_request == {GPU: uses[0].amount}:  # fast path
            return self.request
        request = sum_of([(self.request, 1), (self.device_request, -1)])
        for use in uses:
            if use.amount and use.claim != EXTENDED:
                add_to(request, {use.resource: use.amount})
        return dict(sorted(request.items()))

    def resized(self, request: Resources, device_request: Resources) -> "PodShape":
        """`request` is without `device_request`."""
        whole = dict(sorted(sum_of([(request, 1), (device_request, 1)]).items()))
        return replace(self, request=whole, device_request=device_request)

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
        request = pod_request(spec)
        gpu_memory, share = request.pop(GPU_MEMORY, 0), without_devices(request).get(GPU, 0) % ONE_GPU
        return cls(
            request=request,
            selector=selector,
            required_affinity=tuple(map(node_term, required["nodeSelectorTerms"])) if required else None,
            tolerations=tuple(map(Toleration.read, spec.get("tolerations") or ())),
            preferred_affinity=tuple(
                Preference(each["weight"], node_term(each["preference"]))
                for each in node_affinity.get(PREFERRED) or ()
            ),
            pod_terms=tuple(pod_terms(spec)),
            spreads=tuple(spreads(spec)),
            ports=tuple(host_ports(spec)),
            volumes=pod_volumes(spec),
            claims=tuple(map(PodClaim.read, spec.get("resourceClaims") or ())),
            share=share,
            gpu_memory=gpu_memory,
            device_request={GPU: share} if share else {},
        )


def in_whole_gpus(amounts: Resources) -> dict[str, int]:
    return {name: amount + (-amount % ONE_GPU) * is_gpu(name) for name, amount in amounts.items()}
