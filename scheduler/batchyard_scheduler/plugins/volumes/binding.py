"""Claims that get their volume once a pod has a node: a free one that suits, or else a new one."""

from collections.abc import Iterable, Iterator

import numpy as np

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.model.disks import driver_of
from batchyard_scheduler.model.node_table import Mask, Scores
from batchyard_scheduler.model.reason import Change
from batchyard_scheduler.plugins.volumes.assumed import AssumedVolumes, kept_volume
from batchyard_scheduler.plugins.volumes.claims import Use, knows_storage, own_uses
from batchyard_scheduler.plugins.volumes.free_volumes import FreeVolumes, Ranks
from batchyard_scheduler.plugins.volumes.objections import Objection, count_first, passing
from batchyard_scheduler.plugins.volumes.reach import within
from batchyard_scheduler.plugins.volumes.sharing import has_room_now, may_get_room, sharers

# Places: each free volume has one from _FREE_VOLUME on, and new volumes come after those.
_NOWHERE, _KEPT, _FREE_VOLUME = range(3)


class VolumeBinding(BuiltIn):
    name = "volume-binding"
    needs_state = True
    score_weight = 1000  # outweighs preferences, which must not put the gang where it cannot start

    def pre_filter(self, cycle_state: CycleState) -> None:
        if not (cycle_state.shape.volumes and knows_storage(cycle_state.session.snapshot.cluster_objects)):
            return
        if wanted := [use for use in own_uses(cycle_state) if use.awaits_node]:
            cycle_state.state[self.name] = _Unbound(cycle_state, wanted)
            cycle_state.helped_by |= Change.PARTICULAR

    def filter(self, cycle_state: CycleState) -> Mask | None:
        return passing(cycle_state.state[self.name].objections()) if self.name in cycle_state.state else None

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        return count_first(cycle_state.state[self.name].objections(), refused)

    def score(self, cycle_state: CycleState) -> Scores | None:
        roomy = (
            passing(cycle_state.state[self.name].room_for_peers()) if self.name in cycle_state.state else None
        )
        return None if roomy is None else np.where(roomy, 100.0, 0.0)


class _Unbound:
    """A pod's unbound claims. Each claim groups the nodes into places that one volume would serve.

    A gang stays in one place, so the binder's choice of volume suits all its pods, whichever it binds first.
    """

    def __init__(self, cycle_state: CycleState, wanted: list[Use]) -> None:
        self._cycle_state = cycle_state
        self._nodes = cycle_state.nodes
        self._cluster_objects = cycle_state.session.snapshot.cluster_objects
        self._wanted = sorted(wanted, key=lambda use: use.claim.request.size)
        classes = [use.claim.request.storage_class or "" for use in wanted]
        self._free_by_class = {
            name: FreeVolumes.of(self._cluster_objects, self._nodes, name) for name in classes
        }
        self._assumed = AssumedVolumes(cycle_state, wanted, self._free_by_class)
        cycle_state.one_pod_per_pass |= any(use.name for use in wanted) or any(self._free_by_class.values())

    def objections(self) -> Iterator[Objection]:
        for use, places in self._places():
            if node := use.claim.selected_node:
                yield places != _NOWHERE, f"are of no use while {use.label} is being provisioned for {node}"
                continue
            yield places != _NOWHERE, f"have no volume to offer to {use.label}"
            limit = " (it is for one node only)" if use.claim.request.is_for_one_node else ""
            if (anchor := self._assumed.anchor(use)) is not None:
                yield places == places[anchor], f"are not where other pods have {use.label}{limit}"
            elif self._cycle_state.pipelined and (pods := sharers(self._cycle_state, use)):
                phrase = f"lack room for all the pods with {use.label}{limit}"
                yield may_get_room(self._cycle_state, places, pods), phrase

    def room_for_peers(self) -> Iterator[Objection]:
        if any(use.name and self._assumed.anchor(use) is None for use in self._wanted):
            for use, places in self._places():
                if self._assumed.anchor(use) is None and (pods := sharers(self._cycle_state, use)):
                    yield has_room_now(self._cycle_state, places, pods), use.label

    def _places(self) -> Iterator[tuple[Use, Ranks]]:
        taken: dict[str, list[Ranks]] = {name: [] for name in self._free_by_class}
        columns = np.arange(len(self._nodes))
        for use in self._wanted:
            name = use.claim.request.storage_class or ""
            free_volumes = self._free_by_class[name]
            places = np.where(
                self._provisionable(use), _FREE_VOLUME + len(free_volumes) + self._domains(use), _NOWHERE
            )
            if use.claim.selected_node:
                places[columns != self._nodes.columns.get(use.claim.selected_node, -1)] = _NOWHERE
            elif kept := kept_volume(self._cluster_objects, use):
                places[within(self._nodes, kept.affinity)] = _KEPT
            elif free_volumes:
                ranks = free_volumes.best(self._assumed.open_to(use), taken[name])
                taken[name].append(ranks)
                places = np.where(ranks < len(free_volumes), _FREE_VOLUME + ranks, places)
            if use.claim.request.is_for_one_node:
                places = np.where(places == _NOWHERE, _NOWHERE, _FREE_VOLUME + columns)
            yield use, places

    def _provisionable(self, use: Use) -> Mask:
        return within(self._nodes, use.storage_class.topologies) & bool(use.storage_class.provisioner)

    def _domains(self, use: Use) -> Ranks:
        """Groups the nodes by the driver's topology keys, since a new volume serves one such group."""
        driver, nodes = driver_of(use.storage_class.provisioner), self._cluster_objects.attach_limits.values()
        keys = self._cluster_objects.memo(
            "attach_limits",
            ("topology keys", driver),
            lambda: {key for node in nodes for key in node.topology_keys.get(driver, ())},
        ) or {each.key for term in use.storage_class.topologies or () for each in term}
        return self._nodes.domains(*sorted(keys)).codes if keys else np.zeros(len(self._nodes), dtype=np.intp)
