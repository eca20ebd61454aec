"""Starts jobs on their nominated nodes, or withdraws nominations that can no longer be met."""

from collections import Counter
from dataclasses import replace

from batchyard_scheduler.framework.placing import place_pod_set, quota_refusal
from batchyard_scheduler.framework.plugin import Plugin
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.starting import start
from batchyard_scheduler.framework.statement import Statement
from batchyard_scheduler.model.job import Job, Pod, SchedulingState
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.resources import sum_of

_STUCK_SECONDS = 600


def honour_nominations(session: Session, job: Job) -> None:
    with session.statement(job) as statement:
        nominations = statement.withdraw_nominations()
        gate = session.plugins.first(Plugin.pre_enqueue, session, job)
        if gate is None and _start_some(statement, nominations):
            start(statement)
            return
        if gate is None or gate.is_demand:
            reason = _why_it_still_waits(statement, nominations)
            if reason:
                session.refuse(job, gate.or_when(at=reason.retry_at) if gate else reason)
                return
        statement.commit()
        if job.permit_until is not None:
            session.plugins.tell(Plugin.unreserve, job)


def waiting_for_space(session: Session, job: Job) -> Reason:
    nodes = sorted(
        {pod.node for pod in session.snapshot.allocation_of(job.id).in_state(SchedulingState.NOMINATED)}
    )
    where = ", ".join(nodes[:5]) + (f" and {len(nodes) - 5} more nodes" if len(nodes) > 5 else "")
    message = f"its place on {where} is kept for it; it waits for other jobs' pods to stop"
    return Reason("Nominated", message, Change.ANY | Change.PARTICULAR, is_demand=True, eviction_helps=True)


def _why_it_still_waits(statement: Statement, nominations: list[Pod]) -> Reason | None:
    """Returns why the nominated job still waits, or None if its nomination is no longer valid.

    A nomination that waits for a stuck pod stays valid for a while, as the job looks for other nodes.
    Otherwise jobs whose pods are merely slow to stop would be started and evicted again and again.
    """
    session, checkpoint = statement.session, statement.checkpoint()
    on_nodes = (
        pod for node in sorted({pod.node for pod in nominations}) for pod in session.snapshot.pods_on(node)
    )
    stuck = [
        pod
        for pod in on_nodes
        if pod.state is SchedulingState.STUCK and session.now < pod.stuck_since + _STUCK_SECONDS
    ]
    for awaited in ([], stuck) if stuck else ([],):
        for pod in awaited:
            statement.expect_to_go(pod)
        holds = _place_again(statement, nominations)
        holds = holds and session.plugins.first(Plugin.minimum, session, statement.job) is None
        reason = waiting_for_space(session, statement.job)
        statement.rollback(checkpoint)
        if holds and awaited:
            session.replanning.add(statement.job.id)
            message = f"its place is kept for it, but a pod on {awaited[0].node} is stuck terminating"
            return replace(
                reason, message=message, retry_at=min(pod.stuck_since for pod in awaited) + _STUCK_SECONDS
            )
        if holds:
            return reason
    return None


def _place_again(statement: Statement, nominations: list[Pod]) -> bool:
    """Whether the nominations still fit.

    If they fail in their stored order, search again: rules among a gang's own pods may be met only in the
    order in which a search places them.
    """
    session, job, checkpoint = statement.session, statement.job, statement.checkpoint()
    if not _place(statement, nominations, pipelined=True):
        return True
    statement.rollback(checkpoint)
    if (pod_set := session.next_pod_set(job)) is None or place_pod_set(statement, pod_set, pipelined=True):
        return False
    placed = session.snapshot.allocation_of(job.id).in_state(SchedulingState.NOMINATED)
    found, spare = Counter((pod.task, pod.node) for pod in placed), []
    for pod in nominations:
        found[pod.task, pod.node] -= 1
        spare += [pod] * (found[pod.task, pod.node] < 0)
    return not +found and not _place(statement, spare, pipelined=True)


def _start_some(statement: Statement, nominations: list[Pod]) -> bool:
    """Places at least the minimum: on the nominated nodes if they are ready, or else anywhere."""
    session, job, checkpoint = statement.session, statement.job, statement.checkpoint()
    unready = _place(statement, nominations, pipelined=False)
    if len(unready) < len(nominations) and not session.plugins.first(Plugin.minimum, session, job):
        _place(statement, unready, pipelined=True)
        return True
    statement.rollback(checkpoint)
    pod_set = session.plugins.first(Plugin.minimum, session, job)
    return pod_set is not None and place_pod_set(statement, pod_set) is None


def _place(statement: Statement, nominations: list[Pod], pipelined: bool) -> list[Pod]:
    """Places the nominated pods on their nodes, and returns those that a filter or a quota refuses.

    A spread or an affinity may allow a pod only once another is placed, so the refused are tried again.
    """
    while nominations and len(refused := _place_once(statement, nominations, pipelined)) < len(nominations):
        nominations = refused
    return nominations


def _place_once(statement: Statement, nominations: list[Pod], pipelined: bool) -> list[Pod]:
    session, job, refused = statement.session, statement.job, []
    for task in session.tasks_in_order(job):
        own = sorted((pod for pod in nominations if pod.task == task.name), key=lambda pod: pod.node)
        count = min(len(own), session.snapshot.allocation_of(job.id).vacant(task))
        while count and quota_refusal(session, job, sum_of([(task.shape.request, count)]), pipelined):
            count -= 1
        nodes, devices = [pod.node for pod in own[:count]], [pod.devices for pod in own[:count]]
        left = Counter(statement.cycle_state(task, pipelined).place_on(nodes, devices))
        for pod in own[:count]:
            left[pod.node] -= 1
            refused += [pod] * (left[pod.node] >= 0)
        refused += own[count:]
    return refused
