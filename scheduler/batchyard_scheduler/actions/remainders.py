"""Reclaims GPUs from a queue whose shares count as little, yet keep many whole GPUs from the others.

Quotas count a share as its fraction, and no other queue can use the remainder of its GPU. So eight shares of
0.51 would keep eight GPUs on a quota of five. Here each queue is judged by the GPUs that it occupies.
"""

from functools import partial

from batchyard_scheduler.fairness.fleet import Classes
from batchyard_scheduler.fairness.reclaim import entitlement
from batchyard_scheduler.framework.preemptor import Preemptor
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.allocation import occupied_by
from batchyard_scheduler.model.devices import GPU
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.mentions import mention_job
from batchyard_scheduler.model.quantity import ONE_GPU, describe_amount, round_up_gpus
from batchyard_scheduler.model.queue import ROOT
from batchyard_scheduler.model.resources import Resources
from batchyard_scheduler.plugins.unevictable import safe_amount
from batchyard_scheduler.preemption.solver import Plan, solve
from batchyard_scheduler.preemption.victims import Candidates


def reclaim_remainders(preemptor: Preemptor) -> Plan | None:
    """It takes first what is beyond a fair share. What is deserved may then take more, as in any reclaim."""
    if GPU not in preemptor.request:
        return None
    preemptor.reclaim = preemptor.request_reclaim(preemptor.queue_status_before(preemptor.job.queue))
    if preemptor.reclaim is None or GPU in preemptor.reclaim.beyond:
        return None
    plan = _take(preemptor, down_to_deserved=False)
    if plan or not preemptor.is_entitled:
        return plan
    plan = _take(preemptor, down_to_deserved=True)
    if plan or not preemptor.session.snapshot.queue_usage.non_preemptible(ROOT):
        return plan
    preemptor.is_last_resort = True
    return _take(preemptor, down_to_deserved=True)


def _take(preemptor: Preemptor, down_to_deserved: bool) -> Plan | None:
    preemptor.excess_gpus = {
        leaf: excess
        for leaf in preemptor.session.running_by_queue
        if preemptor.session.remainders(leaf, preemptor.classes)
        and (excess := _excess(preemptor, leaf, down_to_deserved))
    }
    session = preemptor.session
    running = (job for leaf in preemptor.excess_gpus for job in session.running_by_queue[leaf])
    sharers = {
        job.id: (job.queue, session.classes_of(job))
        for job in running
        if any(task.shape.is_share for task in job.tasks)
    }
    safe = {each for each in set(sharers.values()) if not _could_reclaim(preemptor, *each)}
    if not safe:
        return None
    candidates = Candidates(preemptor, preemptor.excess_gpus, lambda job: sharers.get(job.id) in safe)
    return solve(preemptor, candidates, partial(_why_evicted, preemptor))


def _could_reclaim(preemptor: Preemptor, leaf: str, classes: Classes | None) -> bool:
    """Whether a victim would find the preemptor's side above its share of the victim's own nodes."""
    if classes == preemptor.classes:
        return False
    session = preemptor.session
    side = session.snapshot.queues.below_fork(preemptor.job.queue, leaf)[-1].name
    share, allocated = session.queue_status(side, classes)
    return allocated.get(GPU, 0) + preemptor.request[GPU] > share.allowance(GPU)


def _excess(preemptor: Preemptor, leaf: str, down_to_deserved: bool) -> dict[str, int] | None:
    """The GPUs that the leaf, and each ancestor on its side, may lose and not take straight back."""
    session, request, wanted = preemptor.session, preemptor.request, round_up_gpus(preemptor.request[GPU])
    tree = session.snapshot.queues
    theirs, ours = tree.below_fork(leaf, preemptor.job.queue), tree.below_fork(preemptor.job.queue, leaf)
    assert preemptor.reclaim
    held = entitlement(preemptor.status_of(leaf), request, GPU, is_held=True)
    if not (theirs and ours and preemptor.reclaim.outranks(held)):
        return None
    is_deserved, ours_after = preemptor.is_entitled, 0
    for queue in ours:
        share, allocated = preemptor.queue_status_before(queue.name)
        ours_after = _occupied(preemptor, queue.name, allocated) + wanted
        if GPU in share.beyond_fair(allocated, request) or ours_after > round_up_gpus(share.allowance(GPU)):
            return None
        is_deserved &= ours_after <= round_up_gpus(share.deserved.get(GPU, 0))
    if down_to_deserved and not is_deserved:
        return None
    excess = {}
    for queue in theirs:
        share, allocated = preemptor.status_of(queue.name)
        if not is_deserved and share.entitles(allocated, request, times=0):
            return None
        kept: float = share.deserved.get(GPU, 0) if down_to_deserved else share.allowance(GPU)
        # A fair share ends where the demand does, and the demand too counts only fractions.
        if not is_deserved and queue is theirs[-1] and (weight := ours[-1].weight_for(GPU)):
            kept = max(kept, ours_after * queue.weight_for(GPU) / weight)
        excess[queue.name] = _occupied(preemptor, queue.name, allocated) - round_up_gpus(kept)
        if preemptor.is_last_resort:
            safe = round_up_gpus(safe_amount(session, queue.name, GPU))
            excess[queue.name] = min(excess[queue.name], _occupied_unevictably(session, queue.name) - safe)
    return excess if min(excess.values()) >= ONE_GPU else None


def _occupied(preemptor: Preemptor, queue: str, allocated: Resources) -> int:
    return allocated.get(GPU, 0) + preemptor.session.remainders(queue, preemptor.classes)


def _occupied_unevictably(session: Session, queue: str) -> int:
    snapshot = session.snapshot
    running = (
        job for leaf in snapshot.queues.leaves(queue) for job in session.running_by_queue.get(leaf, ())
    )
    pods = snapshot.pods_of(job.id for job in running if job.is_unevictable)
    return occupied_by(pod for pod in pods if pod.is_allocated).get(GPU, 0)


def _why_evicted(preemptor: Preemptor, victim: Job) -> str:
    job = preemptor.job
    side = preemptor.session.snapshot.queues.below_fork(victim.queue, job.queue)[-1].name
    occupied = _occupied(preemptor, side, preemptor.status_of(side).allocated)
    reclaimer = mention_job(job, f"job {job.name} of queue {job.queue}")
    return (
        f"reclaimed for {reclaimer}: with the remainders of its shared GPUs, queue {side} occupied "
        f"{describe_amount(GPU, occupied)}, which is more than its share"
    )
