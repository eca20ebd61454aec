"""Assumes the volume bindings of pods that have a node while their claims are still unbound.

The binder will bind those claims to suit the node. Until the cluster shows that, each such pod ties its claim
to its node, and keeps its future volume from other pods. All of this is derived from the snapshot, so there
is nothing to undo and a replay gives the same result.
"""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

import numpy as np

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.model.cluster_objects import ClusterObjects
from batchyard_scheduler.model.job import Pod
from batchyard_scheduler.model.node_table import Mask
from batchyard_scheduler.model.storage import Volume, made_for
from batchyard_scheduler.model.volumes import HAS_TEMPLATE, claim_tag
from batchyard_scheduler.plugins.volumes.claims import Use, uses
from batchyard_scheduler.plugins.volumes.free_volumes import FreeVolumes

_SETTLING_SECONDS = 120  # after which a pod's ephemeral volumes are taken to be bound


@dataclass
class _Assumption:
    rank: int | None  # in the `FreeVolumes` of the claim's class
    columns: dict[str, int] = field(default_factory=dict)  # by pod


class AssumedVolumes:
    def __init__(
        self, cycle_state: CycleState, wanted: list[Use], free_by_class: Mapping[str, FreeVolumes]
    ) -> None:
        self._now = cycle_state.session.now
        self._snapshot = snapshot = cycle_state.session.snapshot
        self._free_by_class = free_by_class
        self._free = {
            name: np.ones(len(free_volumes), dtype=np.bool_) for name, free_volumes in free_by_class.items()
        }
        self._assumed: dict[Hashable, _Assumption] = {}
        self._settled: dict[str, set[str]] = {}  # pods, by their claims' `made_for`
        tags = [claim_tag(use.name) for use in wanted]
        if any(free_by_class.values()):
            tags += [HAS_TEMPLATE, *_unbound_claims(snapshot.cluster_objects)]
        cycle_state.follow(snapshot.pod_index.tagged(*tags), self._count)

    def anchor(self, use: Use) -> int | None:
        """The column of the first pod that was placed with this claim."""
        assumption = self._assumed.get(use.name)
        return next(iter(assumption.columns.values())) if assumption else None

    def open_to(self, use: Use) -> Mask:
        """Returns which of the class's free volumes this claim could get."""
        name = use.claim.request.storage_class or ""
        free, assumption = self._free[name].copy(), self._assumed.get(use.name)
        if assumption and assumption.rank is not None:
            free[assumption.rank] = True
        return free & self._free_by_class[name].suiting(use.claim.request)

    def _count(self, pod: Pod, sign: int) -> None:
        column = self._snapshot.nodes.columns.get(pod.node)
        if pod.job is None or column is None or not pod.is_allocated:
            return
        pod_info = self._snapshot.pod_index.pod_info_of(pod)
        for use in uses(self._snapshot.cluster_objects, pod_info.namespace, pod_info.volumes):
            if not use.awaits_node or use.claim.request.storage_class not in self._free_by_class:
                continue
            key = use.name or (pod.key, use.volume.ephemeral)
            if sign < 0:
                self._release(key, use, pod)
            elif use.name or not self._is_settled(use, pod):
                if key not in self._assumed:
                    self._assumed[key] = _Assumption(self._take(use, column))
                self._assumed[key].columns[pod.key] = column

    def _take(self, use: Use, column: int) -> int | None:
        name = use.claim.request.storage_class or ""
        free_volumes = self._free_by_class[name]
        if not free_volumes or use.claim.selected_node or kept_volume(self._snapshot.cluster_objects, use):
            return None
        if (rank := free_volumes.best_on(column, self.open_to(use))) == len(free_volumes):
            return None
        self._free[name][rank] = False
        return rank

    def _release(self, key: Hashable, use: Use, pod: Pod) -> None:
        if assumption := self._assumed.get(key):
            assumption.columns.pop(pod.key, None)
            if not assumption.columns:
                del self._assumed[key]
                if assumption.rank is not None:
                    self._free[use.claim.request.storage_class or ""][assumption.rank] = True

    def _is_settled(self, use: Use, pod: Pod) -> bool:
        """Whether the pod has this ephemeral volume already. Only the number of such claims is known."""
        if not pod.occupies_now or pod.key.startswith("trial-"):
            return False
        job = self._snapshot.jobs[pod.job or ""]
        if job.running_since is not None and self._now > job.running_since + _SETTLING_SECONDS:
            return True
        mark = made_for(job.id, pod.node, use.volume.ephemeral)
        settled = self._settled.setdefault(mark, set())
        if len(settled) < _bound_by_mark(self._snapshot.cluster_objects)[mark]:
            settled.add(pod.key)
        return pod.key in settled


def kept_volume(cluster_objects: ClusterObjects, use: Use) -> Volume | None:
    """Returns the volume whose `claimRef` names the claim, if there is one."""

    def by_claim() -> dict[str, list[Volume]]:
        volumes: dict[str, list[Volume]] = {}
        for volume in cluster_objects.volumes.values():
            if volume.claim:
                volumes.setdefault(volume.claim, []).append(volume)
        return volumes

    naming = cluster_objects.memo("volumes", "by claim", by_claim).get(use.name, ())
    return next((each for each in naming if each.is_kept_for(use.name, use.claim)), None)


def _unbound_claims(cluster_objects: ClusterObjects) -> list[Hashable]:
    claims = cluster_objects.claims.items()
    return cluster_objects.memo(
        "claims", "unbound", lambda: [claim_tag(name) for name, claim in claims if not claim.volume]
    )


def _bound_by_mark(cluster_objects: ClusterObjects) -> Counter[str]:
    claims = cluster_objects.claims.values()
    return cluster_objects.memo(
        "claims", "by mark", lambda: Counter(each.made_for for each in claims if each.is_bound)
    )
