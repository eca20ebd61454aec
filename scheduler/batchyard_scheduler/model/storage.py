"""The cluster's claims, volumes, storage classes and attach limits."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from batchyard_scheduler.model.disks import Attachment, attachment_in
from batchyard_scheduler.model.quantity import saturated_amount
from batchyard_scheduler.model.selectors import Requirement, Term, label_selector, node_term, selects

SELECTED_NODE = "volume.kubernetes.io/selected-node"
MADE_FOR = "batchyard.io/made-for"  # on the claim of an ephemeral volume: see `made_for`
NOT_PROVISIONED = "could not be provisioned for that node"  # in the message of a pod that was refused
# Maps each zone label to the one that is read instead on a node that lacks it.
ZONE_LABELS = {
    f"{prefix}/{level}": f"topology.kubernetes.io/{level}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for level in ("zone", "region")
}
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
_DEFAULT_MARKS = [f"storageclass.{each}kubernetes.io/is-default-class" for each in ("", "beta.")]

Manifest = Mapping[str, Any]


def made_for(job_id: str, node: str, volume: str) -> str:
    return f"{job_id}/{node}/{volume}"


class ClaimRequest(NamedTuple):
    """What a claim asks of its volume."""

    storage_class: str | None = None  # None leaves it to the cluster's default
    size: int = 0
    access_modes: tuple[str, ...] = ()
    is_block: bool = False
    selector: Term = ()
    attributes_class: str = ""

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> "ClaimRequest":
        spec = manifest.get("spec") or {}
        return cls(
            _annotations(manifest).get(_OLD_CLASS, spec.get("storageClassName")),
            _size((spec.get("resources") or {}).get("requests")),
            tuple(spec.get("accessModes") or ()),
            spec.get("volumeMode") == "Block",
            label_selector(spec.get("selector")) or (),
            spec.get("volumeAttributesClassName") or "",
        )

    @property
    def is_for_one_pod(self) -> bool:
        return "ReadWriteOncePod" in self.access_modes

    @property
    def is_for_one_node(self) -> bool:
        return not any(mode.endswith("Many") for mode in self.access_modes)


class VolumeClaim(NamedTuple):
    request: ClaimRequest = ClaimRequest("")
    uid: str = ""
    volume: str = ""
    is_bound: bool = False  # a claim may name its volume before it is bound
    selected_node: str = ""
    trouble: str = ""  # why no pod can use the claim, if so
    made_for: str = ""

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> "VolumeClaim":
        metadata, annotations = manifest["metadata"], _annotations(manifest)
        request, volume = ClaimRequest.from_manifest(manifest), manifest["spec"].get("volumeName", "")
        trouble = "is being deleted" if "deletionTimestamp" in metadata else ""
        if (manifest.get("status") or {}).get("phase") == "Lost":
            trouble = f"has lost its volume {volume}"
        return cls(
            request._replace(storage_class=request.storage_class or ""),
            metadata.get("uid", ""),
            volume,
            bool(volume) and "pv.kubernetes.io/bind-completed" in annotations,
            annotations.get(SELECTED_NODE, ""),
            trouble,
            annotations.get(MADE_FOR, ""),
        )


class Volume(NamedTuple):
    storage_class: str = ""
    size: int = 0
    access_modes: tuple[str, ...] = ()
    is_block: bool = False
    attributes_class: str = ""
    labels: Mapping[str, str] = {}
    affinity: tuple[Term, ...] | None = None  # a node must match one of the terms
    attachment: Attachment | None = None
    claim: str = ""  # `namespace/name` from the volume's `claimRef`
    claim_uid: str = ""
    is_available: bool = False
    is_terminating: bool = False

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> "Volume":
        metadata, spec = manifest["metadata"], manifest["spec"]
        csi, holder = spec.get("csi"), spec.get("claimRef") or {}
        return cls(
            _annotations(manifest).get(_OLD_CLASS, spec.get("storageClassName", "")),
            _size(spec.get("capacity")),
            tuple(spec.get("accessModes") or ()),
            spec.get("volumeMode") == "Block",
            spec.get("volumeAttributesClassName") or "",
            metadata.get("labels") or {},
            _affinity((spec.get("nodeAffinity") or {}).get("required")),
            Attachment(csi["driver"], csi["volumeHandle"]) if csi else attachment_in(spec),
            f"{holder.get('namespace', '')}/{holder.get('name', '')}" if holder else "",
            holder.get("uid", ""),
            not holder and (manifest.get("status") or {}).get("phase") == "Available",
            "deletionTimestamp" in metadata,
        )

    @property
    def zones(self) -> dict[str, list[str]]:
        """The volume's zones and regions, by label. A malformed label is ignored."""
        written = {key: self.labels[key].split("__") for key in ZONE_LABELS if key in self.labels}
        return {key: values for key, values in written.items() if all(values)}

    def reaches(self, node_labels: Mapping[str, str]) -> bool:
        return _matches(self.affinity, node_labels)

    def is_in_zone_of(self, node_labels: Mapping[str, str]) -> bool:
        """A node with no such label at all is taken to be in a cluster of one zone."""
        return ZONE_LABELS.keys().isdisjoint(node_labels) or all(
            node_labels.get(key, node_labels.get(ZONE_LABELS[key])) in values
            for key, values in self.zones.items()
        )

    def is_on_offer_to(self, request: ClaimRequest) -> bool:
        return (
            self.is_available
            and self._could_hold(request)
            and set(request.access_modes) <= set(self.access_modes)
            and selects(request.selector, self.labels)
        )

    def is_kept_for(self, name: str, claim: VolumeClaim) -> bool:
        return self.claim == name and self.claim_uid in ("", claim.uid) and self._could_hold(claim.request)

    def _could_hold(self, request: ClaimRequest) -> bool:
        asked = request.storage_class, request.is_block, request.attributes_class
        is_alike = asked == (self.storage_class, self.is_block, self.attributes_class)
        return is_alike and self.size >= request.size and not self.is_terminating


class StorageClass(NamedTuple):
    provisioner: str = ""  # empty if the class has only static volumes
    waits_for_pod: bool = False
    topologies: tuple[Term, ...] | None = None  # `allowedTopologies`; None allows all nodes
    default_since: str | None = None

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> "StorageClass":
        topologies = tuple(
            tuple(
                Requirement(each["key"], "In", tuple(each["values"]))
                for each in term.get("matchLabelExpressions") or ()
            )
            for term in manifest.get("allowedTopologies") or ()
        )
        is_default = "true" in map(_annotations(manifest).get, _DEFAULT_MARKS)
        return cls(
            "" if manifest["provisioner"] == "kubernetes.io/no-provisioner" else manifest["provisioner"],
            manifest.get("volumeBindingMode") == "WaitForFirstConsumer",
            topologies or None,
            manifest["metadata"].get("creationTimestamp", "") if is_default else None,
        )

    def provisions_for(self, node_labels: Mapping[str, str]) -> bool:
        return bool(self.provisioner) and _matches(self.topologies, node_labels)


class AttachLimits(NamedTuple):
    """What a CSINode says of each driver."""

    counts: Mapping[str, int] = {}
    topology_keys: Mapping[str, tuple[str, ...]] = {}

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> "AttachLimits":
        drivers = {each["name"]: each for each in manifest["spec"].get("drivers") or ()}
        counts = {name: (each.get("allocatable") or {}).get("count") for name, each in drivers.items()}
        return cls(
            {name: count for name, count in counts.items() if count is not None},
            {name: tuple(each.get("topologyKeys") or ()) for name, each in drivers.items()},
        )


def with_default_class(request: ClaimRequest, classes: Mapping[str, StorageClass]) -> ClaimRequest:
    """Fills in the default class as the API server does: the newest, if there are several."""
    if request.storage_class is not None:
        return request
    defaults = sorted(name for name, each in classes.items() if each.default_since is not None)
    newest = max(defaults, key=lambda name: classes[name].default_since or "", default="")
    return request._replace(storage_class=newest)


def _annotations(manifest: Manifest) -> Mapping[str, str]:
    return (manifest.get("metadata") or {}).get("annotations") or {}


def _size(amounts: Manifest | None) -> int:
    return saturated_amount("storage", (amounts or {}).get("storage", 0))


def _affinity(required: Manifest | None) -> tuple[Term, ...] | None:
    """Kubernetes matches a volume's terms only against a node's labels, and ignores `matchFields`."""
    if not required:
        return None
    terms = [term for term in map(node_term, required.get("nodeSelectorTerms") or ()) if term]
    by_label = tuple(tuple(each for each in term if not each.is_field) for term in terms)
    return by_label if all(by_label) else None


def _matches(terms: tuple[Term, ...] | None, labels: Mapping[str, str]) -> bool:
    return terms is None or any(term and selects(term, labels) for term in terms)
