"""Who uses each device that has a name or a number.

A GPU that anybody uses in part is taken whole from its node's free amounts. So pods that ask for whole GPUs
need nothing but those amounts, and a cluster without shares and claims leaves this table empty.
"""

from copy import copy
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchyard_scheduler.cache.catalogue import Catalogue
from batchyard_scheduler.cache.free_space import EMPTY, FUTURE, NOW, FreeSpace
from batchyard_scheduler.model.devices import GPU, SHARE, DeviceUse, node_of_shared_gpu
from batchyard_scheduler.model.dra import Device
from batchyard_scheduler.model.job import Pod
from batchyard_scheduler.model.node_table import Amounts, NodeTable
from batchyard_scheduler.model.quantity import ONE_GPU
from batchyard_scheduler.model.resources import PODS, Resources

# The views of `FreeSpace`, as bits.
IN_NOW, IN_FUTURE, IN_EMPTY = 1 << NOW, 1 << FUTURE, 1 << EMPTY
UNOPENED = 2
_HOLDER = {GPU: ONE_GPU, PODS: 1}  # the pod that keeps a shared GPU from the device plugin's other users
_STAMP_BITS = 2**62 - 1


class User(NamedTuple):
    """A pod of ours. Without a job, it stands for a claim or a holder that the cluster has."""

    pod: str
    job: str | None
    use: DeviceUse
    views: int
    group: int  # shares of one group may be on one GPU, and 0 is no group


def views_for(pipelined: bool) -> int:
    """The views in which a new pod needs its devices."""
    return IN_FUTURE if pipelined else IN_NOW | IN_FUTURE


class DeviceTable:
    def __init__(self, nodes: NodeTable, catalogue: Catalogue) -> None:
        self.nodes, self.catalogue = nodes, catalogue
        self.users: dict[str, tuple[User, ...]] = {}
        self.by_claim: dict[str, tuple[User, ...]] = {}  # our pods' uses of claims that others may join
        self.shared: dict[int, tuple[str, ...]] = {}  # by column: the GPUs with shares, and "" for a gap
        # By place there and column: what a new share can have, and of which group. The first index is
        # `pipelined`, or UNOPENED for a GPU that has only nominated shares, and so must be free to start on.
        self.room: NDArray[np.intp] = np.zeros((3, 0, len(nodes)), np.intp)
        self.groups: Amounts = np.zeros((0, len(nodes)), np.int64)
        self.remainders: dict[str, Amounts] = {}  # by resource: what is taken from each node, yet nobody's
        # These change with the use of a node's own DRA devices, and of those that matter to other nodes.
        self.stamps: Amounts = np.zeros(len(nodes), np.int64)
        self.common_stamp = 0
        self._lasting: set[str] = set()  # the devices that other schedulers have allocated

    def fork(self) -> "DeviceTable":
        twin = copy(self)
        for name in ("users", "by_claim", "shared", "room", "groups", "stamps", "_lasting"):
            setattr(twin, name, getattr(self, name).copy())
        twin.remainders = {name: each.copy() for name, each in self.remainders.items()}
        return twin

    def emptied(self) -> "DeviceTable":
        empty = DeviceTable(self.nodes, self.catalogue)
        for device in self._lasting:
            empty._set(device, tuple(each for each in self.users[device] if each.views & IN_EMPTY), None)
        return empty

    def release(self, free: FreeSpace) -> dict[str, tuple[User, ...]]:
        """Gives back all that the devices take, and returns their users for `adopt`."""
        users = self.users.copy()
        for device in users:
            self._set(device, (), free)
        return users

    def adopt(self, old: "DeviceTable", users: dict[str, tuple[User, ...]], free: FreeSpace) -> None:
        self.by_claim = old.by_claim
        for device, each in users.items():
            self._set(device, each, free)

    def add(self, pod: Pod, group: int, free: FreeSpace) -> None:
        views = IN_NOW * pod.occupies_now
        if pod.occupies_later:
            views |= IN_FUTURE if pod.job else IN_FUTURE | IN_EMPTY
        for use in pod.devices:
            user = User(pod.key, pod.job, use, views, group)
            if not use.is_admin:
                self._set(use.device, (*self.users.get(use.device, ()), user), free)
            if use.shared_claim and pod.job and use.claim != SHARE:
                self.by_claim[use.shared_claim] = (*self.by_claim.get(use.shared_claim, ()), user)

    def remove(self, pod: Pod, free: FreeSpace) -> None:
        for use in pod.devices:
            if users := self.users.get(use.device):
                self._set(use.device, tuple([each for each in users if each.pod != pod.key]), free)
            if others := tuple(
                each for each in self.by_claim.pop(use.shared_claim, ()) if each.pod != pod.key
            ):
                self.by_claim[use.shared_claim] = others

    def users_of(self, device: str, views: int) -> list[User]:
        return [each for each in self.users.get(device, ()) if each.views & views]

    def remainder_of(self, device: str) -> tuple[list[str], int]:
        """The jobs that will have shares of the GPU, and what those leave of it."""
        sharers = [
            each for each in self.users_of(device, IN_FUTURE) if each.group and each.use.claim == SHARE
        ]
        return [each.job or "" for each in sharers], ONE_GPU - sum([each.use.amount for each in sharers])

    def place_of(self, device: str) -> tuple[int | None, Resources]:
        """The column of the node that has the device as its own, and what the device is of its amounts."""
        if node := node_of_shared_gpu(device):
            return self.nodes.columns.get(node), _HOLDER
        if (listed := self.catalogue.devices.get(device)) is None:
            return None, {}
        amounts = {listed.resource: listed.amount} if listed.device_class else {}
        return self.nodes.columns.get(listed.device.node), amounts

    def _set(self, device: str, users: tuple[User, ...], free: FreeSpace | None) -> None:
        before = self.users.pop(device, ())
        if users:
            self.users[device] = users
        (old_views, old_used), (views, used) = _sum_up(before), _sum_up(users)
        (self._lasting.add if views & IN_EMPTY else self._lasting.discard)(device)
        column, amounts = self.place_of(device)
        if amounts is not _HOLDER:
            self._stamp(device, column, _stamp_of(users) - _stamp_of(before))
        if column is None or not amounts or free is None:
            return
        for view in (NOW, FUTURE, EMPTY) if views != old_views else ():
            if (views ^ old_views) >> view & 1:
                free.take(column, range(view, view + 1), amounts, 1 if views >> view & 1 else -1)
        resource, whole = next(iter(amounts.items()))
        if change := _remainder(views, used, whole) - _remainder(old_views, old_used, whole):
            if resource not in self.remainders:
                self.remainders[resource] = np.zeros(len(self.nodes), np.int64)
            self.remainders[resource][column] += change
        self._note_room(device, column, users)

    def _stamp(self, device: str, column: int | None, change: int) -> None:
        listed = self.catalogue.devices.get(device)
        if column is not None:
            self.stamps[column] = (int(self.stamps[column]) + change) & _STAMP_BITS
        if column is None or (listed and listed.device.counters and self._spans_nodes(listed.device)):
            self.common_stamp += change

    def _spans_nodes(self, device: Device) -> bool:
        return any(each.node != device.node for each in self.catalogue.counted[device.driver, device.pool])

    def _note_room(self, device: str, column: int, users: tuple[User, ...]) -> None:
        shared, sharers = self.shared.get(column, ()), [each for each in users if each.use.claim == SHARE]
        if device in shared:
            place = shared.index(device)
        elif sharers:
            place = shared.index("") if "" in shared else len(shared)
        else:
            return
        self.shared[column] = (*shared[:place], device if sharers else "", *shared[place + 1 :])
        if place == self.room.shape[1]:
            self.room = np.pad(self.room, [(0, 0), (0, 1), (0, 0)])
            self.groups = np.pad(self.groups, [(0, 1), (0, 0)])
        group = next((each.group for each in sharers if each.views & IN_FUTURE), 0)
        now = later = 0
        for each in users:
            is_peer = each.use.claim == SHARE and each.group == group != 0
            # A holder or a claim of ours takes nothing beside its pods.
            amount = each.use.amount if is_peer else ONE_GPU if each.job or each.views & IN_EMPTY else 0
            now += amount if each.views & IN_NOW else 0
            later += amount if each.views & IN_FUTURE else 0
        # A GPU that is only taken now is about to change hands.
        at_once, eventually = (max(0, ONE_GPU - each) if later else 0 for each in (max(now, later), later))
        is_open = any(each.views & IN_NOW for each in users)
        self.room[:, place, column] = at_once * is_open, eventually, at_once * (not is_open)
        self.groups[place, column] = group


def _sum_up(users: tuple[User, ...]) -> tuple[int, int]:
    """The views in which a device is taken, and what its users count as now."""
    views = used = 0
    for each in users:
        views |= each.views
        used += each.use.amount if each.views & IN_NOW else 0
    return views, used


def _remainder(views: int, used: int, whole: int) -> int:
    return whole - used if views & IN_NOW and not views & IN_EMPTY else 0


def _stamp_of(users: tuple[User, ...]) -> int:
    return sum([hash((each.use, each.views)) for each in users])
