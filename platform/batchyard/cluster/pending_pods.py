"""The pods that autoscaling follows, although they are in no job and take no room yet."""

from datetime import datetime
from typing import NamedTuple

from batchyard.cluster.interface import Object
from batchyard.cluster.labels import INSTALLATION_LABEL
from batchyard_scheduler.model.autoscaling import PLACEHOLDER_LABEL
from batchyard_scheduler.model.selectors import NODE_NAME_FIELD
from batchyard_scheduler.model.shape import PodShape

UNSCHEDULABLE = "Unschedulable"  # the reason of the PodScheduled condition on which autoscalers act


class Placeholder(NamedTuple):
    # Empty if it is bound or terminating, since it then shows no demand. So it is deleted, which also
    # finishes a deletion that was cut off half way.
    job: str
    created_at: float
    version: str
    is_marked: bool  # as unschedulable


class DaemonPod(NamedTuple):
    """A DaemonSet's pod that kube-scheduler has yet to bind."""

    node: str


PendingPod = Placeholder | DaemonPod


def read_pending_pod(pod: Object, installation: str) -> PendingPod | None:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status") or {}
    labels = metadata.get("labels") or {}
    is_terminating = "deletionTimestamp" in metadata
    if PLACEHOLDER_LABEL in labels and labels.get(INSTALLATION_LABEL) == installation:
        return Placeholder(
            "" if is_terminating or spec.get("nodeName") else labels[PLACEHOLDER_LABEL],
            datetime.fromisoformat(metadata["creationTimestamp"]).timestamp(),
            metadata["resourceVersion"],
            any(each.get("reason") == UNSCHEDULABLE for each in status.get("conditions") or ()),
        )
    if is_terminating:
        return None
    if spec.get("nodeName") or status.get("nominatedNodeName"):  # the scheduler's cache counts those
        return None
    if not any(each["kind"] == "DaemonSet" for each in metadata.get("ownerReferences") or ()):
        return None
    # The DaemonSet controller names the node in each term of the pod's required affinity.
    for term in PodShape.from_spec(spec).required_affinity or ():
        for each in term:
            if each.is_field and (each.key, each.operator) == (NODE_NAME_FIELD, "In") and each.values:
                return DaemonPod(each.values[0])
    return None
