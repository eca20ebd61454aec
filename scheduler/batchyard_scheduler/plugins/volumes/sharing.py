"""The first pod with an unbound claim decides where its volume will be, so it must think of its mates."""

import numpy as np

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.model.job import Task
from batchyard_scheduler.model.node_table import Amounts, Mask
from batchyard_scheduler.plugins.volumes.claims import Use
from batchyard_scheduler.plugins.volumes.free_volumes import Ranks

Sharers = list[tuple[Task, int]]


def sharers(cycle_state: CycleState, use: Use) -> Sharers:
    """The pods with this claim that must be placed together. None for a pod that is alone."""
    if not use.name or (pod_set := cycle_state.session.next_pod_set(cycle_state.job)) is None:
        return []
    allocation, free_choice, counts = (
        cycle_state.session.snapshot.holding(cycle_state.job.id),
        pod_set.any_task,
        [],
    )
    # What is left to choose falls first on the tasks that do not have the claim.
    for task in sorted(cycle_state.job.tasks, key=lambda task: use.volume in task.shape.volumes):
        count = pod_set.by_task.get(task.name, 0)
        more = min(free_choice, allocation.vacant(task) - count)
        free_choice -= more
        if count + more and use.volume in task.shape.volumes:
            counts.append((task, count + more))
    return counts if sum(count for _, count in counts) > 1 else []


def has_room_now(cycle_state: CycleState, places: Ranks, pods: Sharers) -> Mask:
    """The nodes whose place could take all the pods, going by every filter."""
    allowed = [
        cycle_state.statement.attempt(task, cycle_state.pipelined, cycle_state.job).feasible()
        for task, _ in pods
    ]
    return _has_room(cycle_state, places, pods, cycle_state.usable, allowed)


def may_get_room(cycle_state: CycleState, places: Ranks, pods: Sharers) -> Mask:
    """For the search for victims, which clears one node at a time until a pod passes the filters there.

    So a place of one node passes once it has room for all, and a wider place if it ever could have.
    """
    is_single = np.bincount(places)[places] == 1
    free = np.where(is_single, cycle_state.usable, cycle_state.session.emptied.snapshot.free)
    return _has_room(cycle_state, places, pods, free, [cycle_state.nodes.schedulable] * len(pods))


def _has_room(
    cycle_state: CycleState, places: Ranks, pods: Sharers, free: Amounts, allowed: list[Mask]
) -> Mask:
    nodes = cycle_state.nodes
    enough, asked = nodes.everywhere(), np.zeros(len(nodes.rows))
    for (task, count), mask in zip(pods, allowed, strict=True):
        enough &= np.bincount(places, nodes.slots(free, task.shape.request) * mask)[places] >= count
        asked += nodes.vector(task.shape.request)[:, 0].astype(float) * count
    usable = free.clip(0) * np.any(allowed, axis=0)
    for row in np.flatnonzero(asked):
        enough &= np.bincount(places, usable[row])[places] >= asked[row]
    return enough
