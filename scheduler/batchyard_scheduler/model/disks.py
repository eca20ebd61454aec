"""Disks that a pod or a volume names by one of Kubernetes' built-in sources."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class _Migrated(NamedTuple):
    provisioner: str
    driver: str
    id_field: str


# CSI drivers have taken these over, so they count against those drivers' limits.
_MIGRATED = {
    "awsElasticBlockStore": _Migrated("kubernetes.io/aws-ebs", "ebs.csi.aws.com", "volumeID"),
    "gcePersistentDisk": _Migrated("kubernetes.io/gce-pd", "pd.csi.storage.gke.io", "pdName"),
    "azureDisk": _Migrated("kubernetes.io/azure-disk", "disk.csi.azure.com", "diskURI"),
    "cinder": _Migrated("kubernetes.io/cinder", "cinder.csi.openstack.org", "volumeID"),
    "portworxVolume": _Migrated("kubernetes.io/portworx-volume", "pxd.portworx.com", "volumeID"),
}
_DRIVERS = {each.provisioner: each.driver for each in _MIGRATED.values()}


class Attachment(NamedTuple):
    """A volume that counts against a CSI driver's attach limit on a node."""

    driver: str
    handle: str


class Disk(NamedTuple):
    """An inline disk. Two pods on one node may share it only if both mount it read-only."""

    kind: str
    name: str
    is_read_only: bool = False
    monitors: tuple[str, ...] = ()  # identify the Ceph cluster

    def clashes_with(self, other: "Disk") -> bool:
        is_same = self[:2] == other[:2] and (
            self.kind != "rbd" or not set(self.monitors).isdisjoint(other.monitors)
        )
        return is_same and not (self.is_read_only and other.is_read_only)


def driver_of(provisioner: str) -> str:
    return _DRIVERS.get(provisioner, provisioner)


def attachment_in(source: Mapping[str, Any]) -> Attachment | None:
    for kind, migrated in _MIGRATED.items():
        if written := source.get(kind):
            return Attachment(migrated.driver, written.get(migrated.id_field, ""))
    return None


def disk_in(source: Mapping[str, Any]) -> Disk | None:
    if written := source.get("awsElasticBlockStore"):  # not even readers can share one
        return Disk("awsElasticBlockStore", written.get("volumeID", ""))
    for kind, field in (("gcePersistentDisk", "pdName"), ("iscsi", "iqn")):
        if written := source.get(kind):
            return Disk(kind, written.get(field, ""), bool(written.get("readOnly")))
    if written := source.get("rbd"):
        name = f"{written.get('pool') or 'rbd'}/{written.get('image', '')}"
        return Disk("rbd", name, bool(written.get("readOnly")), tuple(written.get("monitors") or ()))
    return None
