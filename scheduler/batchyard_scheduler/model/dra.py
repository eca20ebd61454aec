"""The objects of Dynamic Resource Allocation (`resource.k8s.io/v1`), as far as they bear on placement.

Capacities and counters are in thousandths. Drivers' configuration is left out, since it may be secret.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from batchyard_scheduler.model.devices import DeviceUse, Uses
from batchyard_scheduler.model.node import Taint, Toleration
from batchyard_scheduler.model.quantity import parse_quantity
from batchyard_scheduler.model.selectors import Term, node_term

Object = Mapping[str, Any]

MOST_DEVICES = 32  # in one claim's allocation
ALLOCATED_BY = "batchyard.io/allocated-by"  # an annotation of a claim: the installation that allocated it
MADE_FOR = "batchyard.io/made-for"  # an annotation of a claim that Batchyard made: a pod's name, or a device


class Capacity(NamedTuple):
    value: int
    default: int | None = None  # what an allocation consumes if it names no amount; otherwise it is all
    valid: tuple[int, ...] = ()
    low: int | None = None
    high: int | None = None
    step: int | None = None

    @classmethod
    def read(cls, written: Object) -> "Capacity":
        policy = written.get("requestPolicy") or {}
        bounds = (policy.get("validRange") or {}).get
        default, low, high, step = (
            None if each is None else thousandths(each)
            for each in (policy.get("default"), bounds("min"), bounds("max"), bounds("step"))
        )
        valid = tuple(map(thousandths, policy.get("validValues") or ()))
        return cls(thousandths(written["value"]), default, valid, low, high, step)

    def consumed_by(self, asked: int | None) -> int | None:
        """Rounds up as the device's policy says. Returns None if the policy allows nothing so large."""
        if asked is None:
            return self.value if self.default is None else self.default
        if self.valid:
            return min((each for each in self.valid if each >= asked), default=None)
        if self.low is not None:
            over, step = max(0, asked - self.low), self.step or 1
            asked = self.low + -(-over // step) * step
        return None if self.high is not None and asked > self.high else asked


@dataclass(frozen=True)
class Device:
    driver: str
    pool: str
    name: str
    node: str = ""
    reach: Term | None = None  # selects the nodes that reach a device with no `node`
    attributes: Mapping[str, bool | int | str] = field(default_factory=dict)  # by `DOMAIN/NAME`
    versions: Mapping[str, str] = field(default_factory=dict)  # the attributes that are versions
    capacity: Mapping[str, Capacity] = field(default_factory=dict)  # by name, as the driver wrote it
    is_shareable: bool = False  # it takes many allocations, each of which consumes some capacity
    taints: tuple[Taint, ...] = ()
    counters: Mapping[str, int] = field(default_factory=dict)  # what it consumes, by `SET/COUNTER`
    unsupported: str = ""  # a field that keeps Batchyard from allocating it

    @cached_property
    def key(self) -> str:
        return f"{self.driver}/{self.pool}/{self.name}"

    @cached_property
    def answers(self) -> dict[str, bool | str]:
        """Each selector's result or error, so that it is evaluated only once."""
        return {}

    @classmethod
    def read(cls, spec: Object, written: Object) -> "Device":
        driver, place = spec["driver"], written if spec.get("perDeviceNodeSelection") else spec
        terms = (place.get("nodeSelector") or {}).get("nodeSelectorTerms")
        values = {
            qualified(driver, name): next(iter(each.items()))
            for name, each in (written.get("attributes") or {}).items()
        }
        return cls(
            driver,
            spec["pool"]["name"],
            written["name"],
            place.get("nodeName", ""),
            node_term(terms[0]) if terms else () if place.get("allNodes") else None,
            {name: value for name, (kind, value) in values.items() if kind in ("bool", "int", "string")},
            {name: value for name, (kind, value) in values.items() if kind == "version"},
            {name: Capacity.read(each) for name, each in (written.get("capacity") or {}).items()},
            bool(written.get("allowMultipleAllocations")),
            tuple(
                Taint(each["key"], each.get("value", ""), each["effect"])
                for each in written.get("taints") or ()
                if each["effect"] in ("NoSchedule", "NoExecute")
            ),
            _counters(written.get("consumesCounters"), "counterSet"),
            "bindingConditions" if written.get("bindingConditions") else "",
        )

    def attribute(self, name: str) -> tuple[type, object] | None:
        """The value with its type, since `true`, `1` and a version `1.0.0` equal nothing of another type."""
        if name in self.versions:
            return tuple, self.versions[name]
        return (type(value), value) if (value := self.attributes.get(name)) is not None else None


class Slice(NamedTuple):
    driver: str
    pool: str
    generation: int = 0
    slices_in_pool: int = 1
    devices: tuple[Device, ...] = ()
    counters: Mapping[str, int] = {}  # what its pool's devices share, by `SET/COUNTER`

    @classmethod
    def from_manifest(cls, manifest: Object) -> "Slice":
        spec = manifest["spec"]
        return cls(
            spec["driver"],
            spec["pool"]["name"],
            spec["pool"].get("generation", 0),
            spec["pool"].get("resourceSliceCount", 1),
            tuple(Device.read(spec, each) for each in spec.get("devices") or ()),
            _counters(spec.get("sharedCounters"), "name"),
        )


class DeviceClass(NamedTuple):
    selectors: tuple[str, ...] = ()
    extended_resource: str = ""
    created_at: str = ""

    @classmethod
    def from_manifest(cls, manifest: Object) -> "DeviceClass":
        spec, created_at = manifest.get("spec") or {}, manifest["metadata"].get("creationTimestamp") or ""
        return cls(_selectors(spec), spec.get("extendedResourceName", ""), created_at)


class Option(NamedTuple):
    """One way to meet a request."""

    name: str  # `REQUEST`, or `REQUEST/SUBREQUEST` under `firstAvailable`
    device_class: str
    selectors: tuple[str, ...] = ()
    number: int | None = 1  # None means all that match
    is_admin: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: tuple[tuple[str, int], ...] = ()

    @classmethod
    def read(cls, name: str, written: Object) -> "Option":
        asked = (written.get("capacity") or {}).get("requests") or {}
        return cls(
            name,
            written["deviceClassName"],
            _selectors(written),
            None if written.get("allocationMode") == "All" else written.get("count") or 1,
            bool(written.get("adminAccess")),
            tuple(map(Toleration.read, written.get("tolerations") or ())),
            tuple((key, thousandths(each)) for key, each in sorted(asked.items())),
        )


class Constraint(NamedTuple):
    attribute: str
    is_distinct: bool = False  # the devices must differ in it, and not agree
    requests: tuple[str, ...] = ()  # none means all

    def covers(self, option: Option) -> bool:
        return not self.requests or not {option.name, option.name.partition("/")[0]}.isdisjoint(self.requests)


class ClaimSpec(NamedTuple):
    requests: tuple[tuple[Option, ...], ...] = ()  # each with its options, the preferred one first
    constraints: tuple[Constraint, ...] = ()
    unsupported: str = ""  # a field that Batchyard does not know

    def with_fewest_first(self) -> "ClaimSpec":
        requests = (sorted(request, key=lambda each: each.number or math.inf) for request in self.requests)
        return self._replace(requests=tuple(map(tuple, requests)))

    @classmethod
    def from_template(cls, manifest: Object) -> "ClaimSpec":
        return cls.read(manifest["spec"].get("spec") or {})

    @classmethod
    def read(cls, spec: Object) -> "ClaimSpec":
        devices = spec.get("devices") or {}
        requests, constraints = devices.get("requests") or (), devices.get("constraints") or ()
        options = [options_of(each) for each in requests]
        unknown = [
            *(key for each in requests for key in each.keys() - {"name", "exactly", "firstAvailable"}),
            *(key for named in options for each in named.values() for key in each.keys() - _OPTION_FIELDS),
            *(key for each in constraints for key in each.keys() - _CONSTRAINT_FIELDS),
            *(
                f"allocationMode {each['allocationMode']}"
                for named in options
                for each in named.values()
                if each.get("allocationMode") not in (None, "ExactCount", "All")
            ),
        ]
        if unknown:
            return cls(unsupported=min(unknown))
        return cls(
            tuple(tuple(Option.read(*each) for each in named.items()) for named in options),
            tuple(
                Constraint(
                    each.get("matchAttribute") or each["distinctAttribute"],
                    "distinctAttribute" in each,
                    tuple(each.get("requests") or ()),
                )
                for each in constraints
            ),
        )

    @property
    def options(self) -> list[Option]:
        return [each for request in self.requests for each in request]


_OPTION_FIELDS = {
    "name", "deviceClassName", "selectors", "allocationMode", "count", "adminAccess", "tolerations",
    "capacity",
}  # fmt: skip
_CONSTRAINT_FIELDS = {"requests", "matchAttribute", "distinctAttribute"}


class ResourceClaim(NamedTuple):
    spec: ClaimSpec = ClaimSpec()
    devices: Uses | None = None  # None while it is not allocated
    nodes: tuple[Term, ...] | None = None  # where the allocation can be used; None means anywhere
    allocated_by: str = ""  # a Batchyard's installation, if it was one
    made_for: str = ""
    is_private: bool = False  # it belongs to a pod, or Batchyard made it, so no other pod may name it
    is_deleted: bool = False
    uid: str = ""
    consumers: tuple[tuple[str, str], ...] = ()  # each one's name and uid

    @classmethod
    def from_manifest(cls, manifest: Object) -> "ResourceClaim":
        metadata, status = manifest["metadata"], manifest.get("status") or {}
        notes, allocation = metadata.get("annotations") or {}, status.get("allocation")
        results = ((allocation or {}).get("devices") or {}).get("results") or ()
        terms = ((allocation or {}).get("nodeSelector") or {}).get("nodeSelectorTerms")
        return cls(
            ClaimSpec.read(manifest.get("spec") or {}),
            None if allocation is None else tuple(map(_use, results)),
            tuple(map(node_term, terms)) if terms else None,
            notes.get(ALLOCATED_BY, ""),
            notes.get(MADE_FOR, ""),
            MADE_FOR in notes or "resource.kubernetes.io/pod-claim-name" in notes,
            "deletionTimestamp" in metadata,
            metadata.get("uid", ""),
            tuple((each["name"], each["uid"]) for each in status.get("reservedFor") or ()),
        )


class PodClaim(NamedTuple):
    """An entry of a pod's `resourceClaims`. It names a claim or a template."""

    name: str
    claim: str = ""
    template: str = ""

    @classmethod
    def read(cls, written: Object) -> "PodClaim":
        return cls(written["name"], *(written.get(f"resourceClaim{key}Name", "") for key in ("", "Template")))


def options_of(request: Object) -> dict[str, Object]:
    """A request's options as they are written, by the name that an allocation gives them."""
    if "exactly" in request:
        return {request["name"]: request["exactly"]}
    return {f"{request['name']}/{each['name']}": each for each in request.get("firstAvailable") or ()}


def qualified(driver: str, name: str) -> str:
    return name if "/" in name else f"{driver}/{name}"


def thousandths(quantity: str | float) -> int:
    return math.ceil(parse_quantity(str(quantity)) * 1000)


def _selectors(written: Object) -> tuple[str, ...]:
    return tuple(each["cel"]["expression"] for each in written.get("selectors") or ())


def _counters(sets: list[Object] | None, key: str) -> dict[str, int]:
    return {
        f"{each[key]}/{name}": thousandths(counter["value"])
        for each in sets or ()
        for name, counter in each["counters"].items()
    }


def _use(result: Object) -> DeviceUse:
    consumed = sorted((result.get("consumedCapacity") or {}).items())
    return DeviceUse(
        f"{result['driver']}/{result['pool']}/{result['device']}",
        request=result["request"],
        capacity=tuple((name, thousandths(each)) for name, each in consumed),
        is_admin=bool(result.get("adminAccess")),
    )


# By kind: its table in `ClusterObjects`, and how it is read.
TABLES: dict[str, tuple[str, Callable[[Object], object]]] = {
    "DeviceClass": ("device_classes", DeviceClass.from_manifest),
    "ResourceSlice": ("slices", Slice.from_manifest),
    "ResourceClaim": ("resource_claims", ResourceClaim.from_manifest),
    "ResourceClaimTemplate": ("claim_templates", ClaimSpec.from_template),
}
