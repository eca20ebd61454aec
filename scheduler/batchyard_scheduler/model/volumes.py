"""Claims, volumes and their limits."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple


class PodVolume(NamedTuple):
    claim: str = ""

    def tags(self, namespace: str) -> Iterator[Hashable]:
        yield "claim", namespace, self.claim


def pod_volumes(spec: Mapping[str, Any], pod_name: str = "") -> tuple[PodVolume, ...]:
    """Those that bear on placement. A template has no pod name."""
    return tuple(
        PodVolume(each["persistentVolumeClaim"]["claimName"])
        for each in spec.get("volumes") or ()
        if "persistentVolumeClaim" in each
    )


class VolumeClaim(NamedTuple):
    @classmethod
    def from_manifest(cls, manifest: Mapping[str, Any]) -> "VolumeClaim":
        return cls()


class Volume(NamedTuple):
    @classmethod
    def from_manifest(cls, manifest: Mapping[str, Any]) -> "Volume":
        return cls()


class StorageClass(NamedTuple):
    @classmethod
    def from_manifest(cls, manifest: Mapping[str, Any]) -> "StorageClass":
        return cls()


class AttachLimits(NamedTuple):
    @classmethod
    def from_manifest(cls, manifest: Mapping[str, Any]) -> "AttachLimits":
        return cls()
