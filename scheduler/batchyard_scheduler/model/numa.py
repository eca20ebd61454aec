"""A node's NUMA zones, as its NodeResourceTopology object reports them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from batchyard_scheduler.model.quantity import is_bytes, saturated_amount
from batchyard_scheduler.model.resources import Resources

POLICIES = ("none", "best-effort", "restricted", "single-numa-node")  # each is stricter than the last

# The deprecated `topologyPolicies` has these, with the scope after them.
_OLD_NAMES = {"BestEffort": "best-effort", "Restricted": "restricted", "SingleNUMANode": "single-numa-node"}


class Zone(NamedTuple):
    size: Resources  # what the kubelet goes by when it works out how many zones a pod needs
    allocatable: Resources
    available: Resources


class NumaLayout(NamedTuple):
    policy: str = "none"  # of the kubelet's topology manager
    zones: tuple[Zone, ...] = ()  # in the order of their numbers

    @classmethod
    def from_manifest(cls, manifest: Mapping[str, Any]) -> "NumaLayout":
        """A malformed report gives an empty layout."""
        try:
            zones = [each for each in manifest.get("zones") or () if each["type"] == "Node"]
            zones.sort(key=lambda each: (len(each["name"]), each["name"]))
            found = tuple(_zone(each["resources"]) for each in zones if each.get("resources"))
            return cls(_policy(manifest), found)
        except (LookupError, TypeError, ValueError, AttributeError):
            return cls()


def _policy(manifest: Mapping[str, Any]) -> str:
    for attribute in manifest.get("attributes") or ():
        if attribute["name"] == "topologyManagerPolicy" and attribute["value"] in POLICIES:
            return str(attribute["value"])
    old = (manifest.get("topologyPolicies") or [""])[0]
    return next((policy for name, policy in _OLD_NAMES.items() if old.startswith(name)), "none")


def _zone(resources: list[Mapping[str, Any]]) -> Zone:
    capacity, allocatable, available = (
        {each["name"]: saturated_amount(each["name"], each[key]) for each in resources}
        for key in ("capacity", "allocatable", "available")
    )
    size = {name: allocatable[name] if is_bytes(name) else amount for name, amount in capacity.items()}
    return Zone(size, allocatable, available)
