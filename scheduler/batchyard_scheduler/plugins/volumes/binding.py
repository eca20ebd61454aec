"""Claims that get their volume once a pod has a node: a free one that suits, or else a new one."""

from collections.abc import Iterable, Iterator

import numpy as np

from batchyard_scheduler.framework.cycle_state import Attempt
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.model.disks import driver_of
from batchyard_scheduler.model.node_table import Mask, Scores
from batchyard_scheduler.model.reason import Change
from batchyard_scheduler.plugins.volumes.claims import Use, knows_storage, own_uses
from batchyard_scheduler.plugins.volumes.objections import Objection, count_first, passing
from batchyard_scheduler.plugins.volumes.promises import Promises, kept_volume
from batchyard_scheduler.plugins.volumes.reach import within
from batchyard_scheduler.plugins.volumes.sharing import has_room_now, may_get_room, sharers
from batchyard_scheduler.plugins.volumes.stock import Ranks, Stock

_NOWHERE, _KEPT, _STOCK = range(3)  # places: after those of the stock come those of new volumes


class VolumeBinding(BuiltIn):
    name = "volume-binding"
    score_weight = 1000  # no preference is worth a place where the gang cannot start

    def pre_filter(self, attempt: Attempt) -> None:
        if not (attempt.shape.volumes and knows_storage(attempt.session.snapshot.surroundings)):
            return
        if wanted := [use for use in own_uses(attempt) if use.awaits_node]:
            attempt.state[self.name] = _Unbound(attempt, wanted)
            attempt.helped_by |= Change.PARTICULAR

    def filter(self, attempt: Attempt) -> Mask | None:
        return passing(attempt.state[self.name].objections()) if self.name in attempt.state else None

    def explain(self, attempt: Attempt, refused: Mask) -> Iterable[tuple[int, str]]:
        return count_first(attempt.state[self.name].objections(), refused)

    def score(self, attempt: Attempt) -> Scores | None:
        roomy = passing(attempt.state[self.name].room_for_mates()) if self.name in attempt.state else None
        return None if roomy is None else np.where(roomy, 100.0, 0.0)


class _Unbound:
    """A claim divides the nodes into places: those of one place would get a volume that serves them all.

    So the binder makes a good choice whichever of a gang's pods it takes first.
    """

    def __init__(self, attempt: Attempt, wanted: list[Use]) -> None:
        self._attempt = attempt
        self._nodes = attempt.nodes
        self._surroundings = attempt.session.snapshot.surroundings
        self._wanted = sorted(wanted, key=lambda use: use.claim.request.size)
        classes = [use.claim.request.storage_class or "" for use in wanted]
        self._stocks = {name: Stock.of(self._surroundings, self._nodes, name) for name in classes}
        self._promises = Promises(attempt, wanted, self._stocks)
        attempt.one_pod_per_pass |= any(use.name for use in wanted) or any(self._stocks.values())

    def objections(self) -> Iterator[Objection]:
        for use, places in self._places():
            if node := use.claim.selected_node:
                yield places != _NOWHERE, f"are of no use while {use.label} is being provisioned for {node}"
                continue
            yield places != _NOWHERE, f"have no volume to offer to {use.label}"
            limit = " (it is for one node only)" if use.claim.request.is_for_one_node else ""
            if (anchor := self._promises.anchor(use)) is not None:
                yield places == places[anchor], f"are not where other pods have {use.label}{limit}"
            elif self._attempt.later and (pods := sharers(self._attempt, use)):
                phrase = f"lack room for all the pods with {use.label}{limit}"
                yield may_get_room(self._attempt, places, pods), phrase

    def room_for_mates(self) -> Iterator[Objection]:
        if any(use.name and self._promises.anchor(use) is None for use in self._wanted):
            for use, places in self._places():
                if self._promises.anchor(use) is None and (pods := sharers(self._attempt, use)):
                    yield has_room_now(self._attempt, places, pods), use.label

    def _places(self) -> Iterator[tuple[Use, Ranks]]:
        taken: dict[str, list[Ranks]] = {name: [] for name in self._stocks}
        columns = np.arange(len(self._nodes))
        for use in self._wanted:
            name = use.claim.request.storage_class or ""
            stock = self._stocks[name]
            places = np.where(self._provisionable(use), _STOCK + len(stock) + self._domains(use), _NOWHERE)
            if use.claim.selected_node:
                places[columns != self._nodes.columns.get(use.claim.selected_node, -1)] = _NOWHERE
            elif kept := kept_volume(self._surroundings, use):
                places[within(self._nodes, kept.affinity)] = _KEPT
            elif stock:
                ranks = stock.best(self._promises.open_to(use), taken[name])
                taken[name].append(ranks)
                places = np.where(ranks < len(stock), _STOCK + ranks, places)
            if use.claim.request.is_for_one_node:
                places = np.where(places == _NOWHERE, _NOWHERE, _STOCK + columns)
            yield use, places

    def _provisionable(self, use: Use) -> Mask:
        return within(self._nodes, use.storage_class.topologies) & bool(use.storage_class.provisioner)

    def _domains(self, use: Use) -> Ranks:
        """A new volume serves the nodes that agree in the labels which its driver goes by."""
        driver, nodes = driver_of(use.storage_class.provisioner), self._surroundings.attach_limits.values()
        keys = self._surroundings.memo(
            "attach_limits",
            ("topology keys", driver),
            lambda: {key for node in nodes for key in node.topology_keys.get(driver, ())},
        ) or {each.key for term in use.storage_class.topologies or () for each in term}
        return self._nodes.domains(*sorted(keys)).codes if keys else np.zeros(len(self._nodes), dtype=np.intp)
