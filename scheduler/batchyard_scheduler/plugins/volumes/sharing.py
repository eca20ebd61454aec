"""The first pod with an unbound claim fixes the volume's location, so all its peers must fit there too."""

import numpy as np

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.model.job import Task
from batchyard_scheduler.model.node_table import Amounts, Mask
from batchyard_scheduler.plugins.volumes.claims import Use
from batchyard_scheduler.plugins.volumes.free_volumes import Ranks

Sharers = list[tuple[Task, int]]


def sharers(cycle_state: CycleState, use: Use) -> Sharers:
    """Returns the pods with this claim that must be placed together. Empty if there is only one."""
    if not use.name or (pod_set := cycle_state.session.next_pod_set(cycle_state.job)) is None:
        return []
    allocation, free_choice, counts = (
        cycle_state.session.snapshot.allocation_of(cycle_state.job.id),
        pod_set.any_task,
        [],
    )
    # Take the `any_task` pods first from the tasks that do not use the claim.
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
        cycle_state.statement.cycle_state(task, cycle_state.pipelined, cycle_state.job).feasible()
        for task, _ in pods
    ]
    return _has_room(cycle_state, places, pods, cycle_state.usable, allowed)


def may_get_room(cycle_state: CycleState, places: Ranks, pods: Sharers) -> Mask:
    """Like `has_room_now`, for preemption, which evicts on one node at a time until a pod fits there.

    A place of one node passes once it has room for all the pods. A wider place passes if it would have room
    on an empty cluster.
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
        enough &= np.bincount(places, nodes.slots(free, task.shape.node_request) * mask)[places] >= count
        asked += nodes.vector(task.shape.node_request)[:, 0].astype(float) * count
    usable = free.clip(0) * np.any(allowed, axis=0)
    for row in np.flatnonzero(asked):
        enough &= np.bincount(places, usable[row])[places] >= asked[row]
    return enough
