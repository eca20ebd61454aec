"""A pod's volumes, as far as they bear on placement."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from batchyard_scheduler.model.disks import Attachment, Disk, attachment_in, disk_in
from batchyard_scheduler.model.storage import AttachLimits, ClaimRequest, StorageClass, Volume, VolumeClaim

__all__ = ["AttachLimits", "PodVolume", "StorageClass", "Volume", "VolumeClaim", "pod_volumes"]

HAS_TEMPLATE = "claim template"  # a tag in `PodIndex`


class PodVolume(NamedTuple):
    claim: str = ""
    template: ClaimRequest | None = None  # of a claim that is made only once a pod has its node
    ephemeral: str = ""  # the volume's name, if each pod of the task gets a claim of its own
    disk: Disk | None = None
    attachment: Attachment | None = None

    def tags(self, namespace: str) -> Iterator[Hashable]:
        if self.claim:
            yield claim_tag(f"{namespace}/{self.claim}")
        if self.template:
            yield HAS_TEMPLATE
        if self.disk:
            yield disk_tag(self.disk)
        if self.attachment:
            yield driver_tag(self.attachment.driver)


def claim_tag(name: str) -> Hashable:
    return "claim", name


def disk_tag(disk: Disk) -> Hashable:
    return "disk", disk.name


def driver_tag(driver: str) -> Hashable:
    return "driver", driver


def pod_volumes(spec: Mapping[str, Any], pod_name: str = "") -> tuple[PodVolume, ...]:
    """Returns the volumes that affect placement. For a pod template, leave `pod_name` empty."""
    if not (written := spec.get("volumes")):
        return ()
    return tuple(dict.fromkeys(volume for each in written if (volume := _read(each, pod_name))))


def with_templates(volumes: tuple[PodVolume, ...], specs: Mapping[str, Any]) -> tuple[PodVolume, ...]:
    """Marks the claims, given by name, that Batchyard makes itself: a job must not wait for those."""
    return tuple(
        each._replace(template=ClaimRequest.from_manifest({"spec": specs[each.claim]}))
        if each.claim in specs
        else each
        for each in volumes
    )


def _read(source: Mapping[str, Any], pod_name: str) -> PodVolume | None:
    if written := source.get("persistentVolumeClaim"):
        return PodVolume(written["claimName"]) if written.get("claimName") else None
    if written := source.get("ephemeral"):
        if pod_name:
            return PodVolume(f"{pod_name}-{source['name']}")
        template = ClaimRequest.from_manifest(written.get("volumeClaimTemplate") or {})
        return PodVolume(template=template, ephemeral=source["name"])
    disk, attachment = disk_in(source), attachment_in(source)
    return PodVolume(disk=disk, attachment=attachment) if disk or attachment else None
