"""The bounds on work that no reclaim could take back."""

from functools import lru_cache

from batchyard_scheduler.fairness.assured import AssuredShares
from batchyard_scheduler.framework.plugin import Ask, BuiltIn
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.quantity import describe_amount, format_amount
from batchyard_scheduler.model.queue import ROOT, QueueTree
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.preemption.preemptor import Claim


class NonPreemptible(BuiltIn):
    """Such work must fit within its queue's assured share, at the leaf and at every ancestor."""

    name = "non-preemptible"

    def admit(self, session: Session, ask: Ask) -> Reason | None:
        if not ask.job.is_unevictable or ask.job.queue not in session.snapshot.queues:
            return None
        excess = _beyond_deserved(session, ask) or _beyond_assured(session, ask) or _into_others(session, ask)
        if excess is None:
            return None
        what = f"PodDisruptionBudget {ask.job.budget} covers it"
        message = f"{what if ask.job.preemptible else 'it is not preemptible'}, and {excess}"
        return Reason("NonPreemptibleOverQuota", message, Change.QUEUES | Change.FREED | Change.NODES)


def holds_too_much(claim: Claim, queue: str) -> bool:
    """Whether a leaf's side has more unevictable work than may start now, in what the claim lacks.

    That takes a change of the queues or the nodes. Work within a `deserved` that has only shrunk stays safe.
    """
    session, tree = claim.session, claim.session.snapshot.queues
    if (
        not session.snapshot.queue_usage.pinned(ROOT)
        or NonPreemptible.name in session.config.disabled_plugins
    ):
        return False
    return any(
        amount > max(_assured(session).limit(each.name, name, True), tree.deserved[each.name].get(name, 0))
        for each in tree.below_fork(queue, claim.job.queue)
        for name, amount in session.snapshot.queue_usage.pinned(each.name).items()
        if name in claim.contested
    )


def _beyond_deserved(session: Session, ask: Ask) -> str | None:
    tree = session.snapshot.queues
    for queue in () if ask.job.preemptible else tree.path(ask.job.queue):
        for name in sorted(ask.request.keys() & {*queue.deserved, *queue.guarantee}):
            limit = tree.deserved[queue.name].get(name, 0)
            if _with_request(session, ask, queue.name, name) > limit:
                deserves = f"queue {queue.name} deserves {describe_amount(name, limit)}"
                return f"{deserves}: {_figures(session, ask, queue.name, name)}"
    return None


def _beyond_assured(session: Session, ask: Ask) -> str | None:
    assured, uses_quota = _assured(session), _uses_quota(session, ask.job)
    for queue in session.snapshot.queues.path(ask.job.queue):
        for name in sorted(ask.request, key=lambda name: ("/" not in name, name)):  # devices tell most
            limit = assured.limit(queue.name, name, uses_quota)
            # A queue that would keep all there is waits for nodes, which an autoscaler may add.
            if limit < session.total.get(name, 0) and _with_request(session, ask, queue.name, name) > limit:
                return (
                    f"queue {queue.name} would keep {describe_amount(name, limit)} if every queue wanted "
                    f"everything: {_figures(session, ask, queue.name, name)}"
                )
    return None


def _into_others(session: Session, ask: Ask) -> str | None:
    """Proportional parts overlap other queues' assured shares, so together they could fill the cluster."""
    assured, leaf, pinned = _assured(session), ask.job.queue, session.snapshot.queue_usage.pinned
    for name in sorted(ask.request):
        if _with_request(session, ask, leaf, name) <= assured.reserved(leaf, name):
            continue
        for parent in (queue.parent for queue in session.snapshot.queues.path(leaf)):
            ceiling, reserved = (
                assured.ceiling(parent, name),
                assured.reserved_below(parent, name, leaf, pinned),
            )
            if reserved and _with_request(session, ask, parent, name) + reserved > ceiling:
                whose = "the cluster has" if parent == ROOT else f"queue {parent} allows"
                return (
                    f"{whose} {describe_amount(name, ceiling)}: {format_amount(name, reserved)} needed for "
                    f"other queues' quotas, {_figures(session, ask, parent, name)}"
                )
    return None


def _uses_quota(session: Session, job: Job) -> bool:
    return _assured(session).has_quota(job.queue, [name for task in job.tasks for name in task.shape.request])


def _with_request(session: Session, ask: Ask, queue: str, resource: str) -> int:
    return session.snapshot.queue_usage.pinned(queue).get(resource, 0) + ask.request[resource]


def _figures(session: Session, ask: Ask, queue: str, resource: str) -> str:
    pinned = format_amount(resource, session.snapshot.queue_usage.pinned(queue).get(resource, 0))
    return f"{pinned} in use by such jobs, {format_amount(resource, ask.request[resource])} asked"


def _assured(session: Session) -> AssuredShares:
    return _assured_for(session.snapshot.queues, tuple(session.total.items()))


@lru_cache(maxsize=4)
def _assured_for(tree: QueueTree, total: tuple[tuple[str, int], ...]) -> AssuredShares:
    return AssuredShares(tree, dict(total))
