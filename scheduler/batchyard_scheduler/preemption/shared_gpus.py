"""Chooses victims by device, on a node where some GPU is shared or a share is wanted."""

from collections.abc import Callable
from typing import Any

from batchyard_scheduler.cache.device_sizes import share_sizes
from batchyard_scheduler.cache.device_table import IN_FUTURE
from batchyard_scheduler.cache.snapshot import Snapshot
from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.model.devices import GPU, SHARE
from batchyard_scheduler.model.job import Pod
from batchyard_scheduler.model.quantity import ONE_GPU
from batchyard_scheduler.model.resources import Resources, sum_of

Choice = tuple[Pod, bool]  # a pod, and whether its whole gang would go with it
Cost = Callable[[list[Choice]], Any]


def freed_by(snapshot: Snapshot, pod: Pod) -> Resources:
    """What the pod's node gets back for certain. A shared GPU comes back only with its last sharer."""
    if not pod.devices:
        return snapshot.taken_by(pod)
    own = [snapshot.devices.place_of(use.device)[1] for use in pod.devices if use.claim != SHARE]
    return sum_of((each, 1) for each in (snapshot.taken_by(pod), *own))


def free_gpus(
    cycle_state: CycleState, column: int, ordered: list[Choice], lacking: int, cost: Cost
) -> list[Choice] | None:
    """The cheapest of these pods whose going gives one more pod its GPUs, or None if all would not do."""
    snapshot = cycle_state.session.snapshot
    units = [([each], gpus) for each in ordered if (gpus := freed_by(snapshot, each[0]).get(GPU, 0))]
    beside = []  # ways to make room on a GPU that stays shared
    for device in filter(None, snapshot.devices.shared.get(column, ())):
        users = snapshot.devices.users_of(device, IN_FUTURE)
        amounts = {each.pod: each.use.amount for each in users}
        sharers = [each for each in ordered if each[0].key in amounts]
        if users and len(sharers) == len(users):
            units.append((sharers, ONE_GPU))
        if users and cycle_state.shape.is_share and users[0].group == snapshot.sharing_group(cycle_state.job):
            sizes = share_sizes(snapshot, cycle_state.shape)
            excess = sum(amounts.values()) + (sizes if isinstance(sizes, int) else sizes[column]) - ONE_GPU
            alone = ([(each, amounts[each[0].key])] for each in sharers)
            for order in ([(each, amounts[each[0].key]) for each in sharers], *alone):
                beside.append(_first([([each], amount) for each, amount in order], excess))
    units.sort(key=lambda unit: cost(unit[0]))
    enough = (pods for pods, gpus in units if gpus >= lacking)
    ways = [each for each in (_first(units, lacking), next(enough, None), *beside) if each is not None]
    return [] if [] in ways else min(ways, key=cost, default=None)


def _first(units: list[tuple[list[Choice], int]], lacking: int) -> list[Choice] | None:
    chosen: list[Choice] = []
    for pods, amount in units:
        if lacking > 0:
            chosen, lacking = chosen + pods, lacking - amount
    return None if lacking > 0 else chosen
