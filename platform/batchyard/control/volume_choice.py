"""Which of the existing volumes a claim gets, by the same rule that the scheduler placed its pod by."""

import time
from collections.abc import Iterable, Mapping

from batchyard.cluster.interface import Object
from batchyard_scheduler.model.storage import Volume, VolumeClaim

_PROMISE_SECONDS = 60.0


class VolumeChoice:
    """A volume that was chosen looks free until the cluster has bound it, so choices are remembered."""

    def __init__(self) -> None:
        self._promised: dict[str, tuple[str, float]] = {}  # by the volume's uid: to which claim, until when

    def choose(
        self, name: str, claim: VolumeClaim, volumes: Iterable[Object], node_labels: Mapping[str, str]
    ) -> Object | None:
        """The one that is the claim's already, or else the smallest that suits the claim and the node."""
        now, offers = time.monotonic(), []
        self._promised = {uid: promise for uid, promise in self._promised.items() if promise[1] > now}
        for manifest in volumes:
            holder = manifest["spec"].get("claimRef")
            if holder and f"{holder.get('namespace')}/{holder.get('name')}" != name:
                continue
            volume = Volume.from_manifest(manifest)
            promised_to, _ = self._promised.get(manifest["metadata"]["uid"], ("", now))
            is_on_offer = volume.is_on_offer_to(claim.request)
            if volume.is_kept_for(name, claim) or (is_on_offer and promised_to == name):
                return manifest
            if is_on_offer and not promised_to and volume.reaches(node_labels):
                offers.append((volume.size, manifest["metadata"]["name"], manifest))
        if not offers:
            return None
        *_, chosen = min(offers)
        self._promised[chosen["metadata"]["uid"]] = name, now + _PROMISE_SECONDS
        return chosen
