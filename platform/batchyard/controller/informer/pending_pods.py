"""The placeholders that exist, and the DaemonSets' pods that wait for their node."""

from batchyard.cluster.interface import PodRef
from batchyard.cluster.pending_pods import DaemonPod, PendingPod, Placeholder
from batchyard_scheduler.model.job import Pod
from batchyard_scheduler.model.resources import Resources


class PendingPods:
    def __init__(self) -> None:
        self.placeholders: dict[PodRef, tuple[str, Placeholder]] = {}  # each with its uid
        self.daemons: dict[PodRef, Pod] = {}

    def note(self, ref: PodRef, uid: str, request: Resources, pending: PendingPod | None) -> None:
        """`pending` is None for any other pod, and for one that is gone."""
        self.placeholders.pop(ref, None)
        self.daemons.pop(ref, None)
        if isinstance(pending, Placeholder):
            self.placeholders[ref] = uid, pending
        elif isinstance(pending, DaemonPod):
            self.daemons[ref] = Pod(uid, pending.node, request)
