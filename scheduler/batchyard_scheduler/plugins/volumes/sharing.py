"""The first pod with an unbound claim decides where its volume will be, so it must think of its mates."""

import numpy as np

from batchyard_scheduler.framework.cycle_state import Attempt
from batchyard_scheduler.model.job import Task
from batchyard_scheduler.model.node_table import Amounts, Mask
from batchyard_scheduler.plugins.volumes.claims import Use
from batchyard_scheduler.plugins.volumes.stock import Ranks

Sharers = list[tuple[Task, int]]


def sharers(attempt: Attempt, use: Use) -> Sharers:
    """The pods with this claim that must be placed together. None for a pod that is alone."""
    if not use.name or (need := attempt.session.next_need(attempt.job)) is None:
        return []
    holding, free_choice, counts = attempt.session.snapshot.holding(attempt.job.id), need.any_task, []
    # What is left to choose falls first on the tasks that do not have the claim.
    for task in sorted(attempt.job.tasks, key=lambda task: use.volume in task.shape.volumes):
        count = need.by_task.get(task.name, 0)
        more = min(free_choice, holding.vacant(task) - count)
        free_choice -= more
        if count + more and use.volume in task.shape.volumes:
            counts.append((task, count + more))
    return counts if sum(count for _, count in counts) > 1 else []


def has_room_now(attempt: Attempt, places: Ranks, pods: Sharers) -> Mask:
    """The nodes whose place could take all the pods, going by every filter."""
    allowed = [attempt.statement.attempt(task, attempt.later, attempt.job).feasible() for task, _ in pods]
    return _has_room(attempt, places, pods, attempt.usable, allowed)


def may_get_room(attempt: Attempt, places: Ranks, pods: Sharers) -> Mask:
    """For the search for victims, which clears one node at a time until a pod passes the filters there.

    So a place of one node passes once it has room for all, and a wider place if it ever could have.
    """
    is_single = np.bincount(places)[places] == 1
    free = np.where(is_single, attempt.usable, attempt.session.emptied.snapshot.free)
    return _has_room(attempt, places, pods, free, [attempt.nodes.schedulable] * len(pods))


def _has_room(attempt: Attempt, places: Ranks, pods: Sharers, free: Amounts, allowed: list[Mask]) -> Mask:
    nodes = attempt.nodes
    enough, asked = nodes.everywhere(), np.zeros(len(nodes.rows))
    for (task, count), mask in zip(pods, allowed, strict=True):
        enough &= np.bincount(places, nodes.slots(free, task.shape.request) * mask)[places] >= count
        asked += nodes.vector(task.shape.request)[:, 0].astype(float) * count
    usable = free.clip(0) * np.any(allowed, axis=0)
    for row in np.flatnonzero(asked):
        enough &= np.bincount(places, usable[row])[places] >= asked[row]
    return enough
