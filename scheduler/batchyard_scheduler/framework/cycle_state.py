"""Finds nodes for the pods of one task. One filter and score pass over all nodes serves all the pods."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from batchyard_scheduler.framework.plugin import Plugin, Plugins, QuotaRequest
from batchyard_scheduler.model.devices import Uses
from batchyard_scheduler.model.job import Job, Pod, SchedulingState, Task
from batchyard_scheduler.model.node_table import (
    ALL_NODES,
    Amounts,
    Columns,
    Mask,
    RoughScores,
    Scores,
)
from batchyard_scheduler.model.pod_info import PodInfo
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.resources import LARGEST_AMOUNT, Resources

if TYPE_CHECKING:
    from batchyard_scheduler.framework.statement import Statement
    from batchyard_scheduler.framework.topology.constraints import Domain

Follower = Callable[[Pod, int], None]  # +1 for a pod that comes, and -1 for one that goes

# Given a column and a pod's devices so far, it adds those that it is in charge of, or refuses with None.
Picker = Callable[[int, Uses], Uses | None]
_NO_CHANGE = Change(0)
_SINGULAR = {"are": "is", "have": "has", "do": "does"}


class CycleState:
    """What filter and score plugins see while the pods of one task are being placed.

    If `pipelined`, terminating pods count as gone, and the new pods are nominated instead of started.
    """

    def __init__(self, statement: Statement, job: Job, task: Task, pipelined: bool) -> None:
        self.session = statement.session
        self.job = job
        self.task = task
        self.pipelined = pipelined
        self.shape = task.shape
        self.nodes = self.session.snapshot.nodes
        self.state: dict[str, Any] = {}  # plugins' own data, by plugin name
        self.withheld: Amounts | None = None  # what is kept free for others on each node
        self.bias: Scores | None = None  # added to the scores, after those have been cached
        # A pass fills the best node, then the next. A plugin whose answer changes with each placed pod, such
        # as topology spread, sets this to be asked again for every pod.
        self.one_pod_per_pass = False
        self.helped_by = _NO_CHANGE  # plugins add the changes that could lift their refusals
        self.candidates: Mask = self.nodes.schedulable  # the nodes that have passed the filters so far
        self.columns: Columns = ALL_NODES  # the nodes that a FREE_SPACE plugin must answer for
        # By node: the keys of pods that a filter needs evicted there, on top of those that are leaving.
        self.further_victims: dict[str, tuple[str, ...]] = {}
        self.followers: list[Follower] = []
        self.pickers: list[Picker] = []  # for a pod that gets devices by name
        self.preferred_devices: list[str] = []  # of the pod that is being placed
        self.statement = statement
        self.refusal: Reason | None = self.session.plugins.first(Plugin.pre_filter, self)

    @property
    def judges(self) -> Plugins:
        """The plugins that may filter or score this pod. Most have nothing to say of most pods."""
        plugins = self.session.plugins
        return plugins if self.state or self.statement.domains else plugins.stateless

    @property
    def free(self) -> Amounts:
        return self.session.snapshot.future_free if self.pipelined else self.session.snapshot.free

    @property
    def usable(self) -> Amounts:
        if self.withheld is None:
            return self.free
        usable: Amounts = np.minimum(self.free, self.session.snapshot.future_free - self.withheld)
        return usable

    def rough_free(self) -> RoughScores:
        free = self.session.snapshot.rough_free(self.pipelined)
        return free if isinstance(self.columns, slice) else free.take(self.columns, 1)

    @cached_property
    def pod_info(self) -> PodInfo:
        return self.job.pod_info_of(self.task)

    @property
    def domains(self) -> list[Domain]:
        return self.statement.domains_of(self.task) if self.job.id == self.statement.job.id else []

    def follow(self, owners: Iterable[str], follower: Follower) -> None:
        """Calls `follower` for these owners' pods, and from then on for every pod that comes or goes."""
        for pod in filter(self.sees, self.session.snapshot.pods_of(owners)):
            follower(pod, +1)
        self.followers.append(follower)
        self.statement.is_followed = True

    def sees(self, pod: Pod) -> bool:
        return pod.occupies_later or not self.pipelined

    def pods_on(self, node: str) -> list[Pod]:
        """Returns the node's pods, without the terminating ones if `pipelined`."""
        return [pod for pod in self.session.snapshot.pods_on(node) if self.sees(pod)]

    def has_enough(self, free: Amounts, resources: Iterable[str]) -> Mask:
        mask, rows, request = None, self.nodes.rows, self.shape.node_request
        for name in resources:
            if name not in rows:
                return np.zeros(free.shape[1], np.bool_)
            enough = free[rows[name]] >= request[name]
            mask = enough if mask is None else np.logical_and(mask, enough, mask)
        return np.ones(free.shape[1], np.bool_) if mask is None else mask

    def place(self, count: int) -> int:
        """Places up to `count` pods and says how many it did."""
        if self.pickers:
            return self._place_with_devices(count)
        placed = 0
        while placed < count and self.refusal is None:
            chosen: dict[str, int] = {}
            for column in self.session.rankings.best_first(self):
                if room := min(self.room(column), 1 if self.one_pod_per_pass else count - placed):
                    chosen[self.nodes.nodes[column].name] = room
                    placed += room
                    if placed == count or self.one_pod_per_pass:
                        break
            self.statement.place_all(self.job, self.task, chosen, self.pipelined)
            if not (chosen and self.one_pod_per_pass):
                break
        return placed

    def place_on(self, nodes: Iterable[str], devices: Iterable[Uses] = ()) -> list[str]:
        """Places a pod on each of these nodes that takes it, and returns the others.

        Each gets its `devices` if it still can, since another choice may take what a later pod needs.
        """
        refused, feasible = [], None
        for node, uses in zip(nodes, chain(devices, repeat(())), strict=False):
            self.preferred_devices = [each.device for each in uses]
            if feasible is None or self.one_pod_per_pass:
                feasible = self.feasible()
            column = self.nodes.columns.get(node)
            if column is None or not (feasible[column] and self._place_one(column)):
                refused.append(node)
        self.preferred_devices = []
        return refused

    def quota_refusal(self, request: Resources) -> Reason | None:
        """For one more pod of this size. A victim that is moved takes no more quota than it had."""
        if self.job.id != self.statement.job.id:
            return None
        return self.session.plugins.first(
            Plugin.admit, self.session, QuotaRequest(self.job, request, self.pipelined)
        )

    def _place_with_devices(self, count: int) -> int:
        """Ranks the nodes anew for each share, since the best place for the next is most often elsewhere."""
        placed, is_one_by_one = 0, self.one_pod_per_pass or self.shape.is_share
        while placed < count and self.refusal is None:
            if (
                column := next(filter(self._place_one, self.session.rankings.best_first(self)), None)
            ) is None:
                break
            placed += 1
            while placed < count and not is_one_by_one and self._place_one(column):
                placed += 1
        return placed

    def _place_one(self, column: int) -> bool:
        uses: Uses | None = () if self.room(column) else None
        for pick in self.pickers:
            uses = None if uses is None else pick(column, uses)
        if uses is None:
            return False
        request = self.shape.request_with(uses) if self.pickers else self.shape.request
        # The gang was admitted for the least devices that its pods could get, and any of them may get more.
        may_exceed = request != self.shape.request or any(each.shape.varies for each in self.job.tasks)
        if may_exceed and self.quota_refusal(request):
            return False
        state = SchedulingState.NOMINATED if self.pipelined else SchedulingState.ACTIVE
        node, key = self.nodes.nodes[column].name, next(self.session.serials)
        self.statement.add(Pod(key, node, request, self.job.id, self.task.name, state, devices=uses))
        return True

    def feasible(self) -> Mask:
        self.candidates = mask = self.nodes.everywhere()
        if self.refusal:
            return ~mask
        for _, answer in self.judges.opinions(Plugin.filter, self):
            mask &= answer
        return mask

    def usable_on(self, column: int) -> list[int]:
        snapshot = self.session.snapshot
        free = snapshot.free_on(column, self.pipelined)
        if self.withheld is None:
            return free
        return list(map(min, free, (snapshot.future_free[:, column] - self.withheld[:, column]).tolist()))

    def room(self, column: int, beside: Resources | None = None) -> int:
        free, rows = self.usable_on(column), self.nodes.rows
        if beside:
            free = [amount - beside.get(name, 0) for name, amount in zip(rows, free, strict=True)]
        room = LARGEST_AMOUNT
        for name, amount in self.shape.node_request.items():
            if (fitting := free[rows[name]] // amount if name in rows else 0) < room:
                room = fitting
        return room if room > 0 else 0

    def slots(self) -> Amounts:
        """How many such pods each node has the resources for, whatever the filters and devices say."""
        return self.nodes.slots(self.usable, self.shape.node_request)

    def describe_misfit(self) -> str:
        """Returns, say, `0 of 40 nodes fit: 32 lack cpu, 8 are tainted`.

        Each node counts under the first filter that refuses it.
        """
        if not self.nodes:
            return "the cluster has no nodes"
        left, plugins = self.nodes.everywhere(), self.judges
        self.candidates = left
        causes: list[tuple[int, str]] = []
        for plugin, answer in plugins.opinions(Plugin.filter, self):
            if (refused := left & ~answer).any():
                causes += plugin.explain(self, refused)
                left &= answer
        causes.sort(key=lambda cause: -cause[0])
        phrases = ", ".join(_count_phrase(count, phrase) for count, phrase in causes if count)
        return f"{int(left.sum())} of {len(self.nodes)} nodes fit: {phrases}"


def _count_phrase(count: int, phrase: str) -> str:
    if count != 1:
        return f"{count} {phrase}"
    verb, _, rest = phrase.partition(" ")
    return f"1 {_SINGULAR.get(verb, verb + 's')} {rest}"
