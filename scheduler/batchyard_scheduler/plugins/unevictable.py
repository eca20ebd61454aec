"""Limits on jobs that reclaim cannot evict."""

from collections.abc import Iterable
from functools import lru_cache

from batchyard_scheduler.cache.rooms import Room
from batchyard_scheduler.fairness.assured import AssuredShares, assured_on
from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.placing import next_request
from batchyard_scheduler.framework.plugin import BuiltIn, QuotaRequest
from batchyard_scheduler.framework.preemptor import Preemptor
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.gpu_models import split_name
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.node_table import Mask
from batchyard_scheduler.model.quantity import describe_amount, format_amount
from batchyard_scheduler.model.queue import ROOT, QueueTree
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.resources import is_device, sum_of


class NonPreemptible(BuiltIn):
    """Unevictable jobs must fit within their queue's assured share, at the leaf and at every ancestor."""

    name = "non-preemptible"
    needs_state = True

    def admit(self, session: Session, request: QuotaRequest) -> Reason | None:
        if not request.job.is_unevictable or request.job.queue not in session.snapshot.queues:
            return None
        if _is_within_reservations(session, request) or (excess := _excess(session, request)) is None:
            return None
        what = f"PodDisruptionBudget {request.job.budget} covers it"
        message = f"{what if request.job.preemptible else 'it is not preemptible'}, and {excess}"
        return Reason("NonPreemptibleOverQuota", message, Change.QUEUES | Change.FREED | Change.NODES)

    def pre_filter(self, cycle_state: CycleState) -> None:
        """A job that only a reservation admits must run in that room. Elsewhere it could be reclaimed."""
        session, job = cycle_state.session, cycle_state.job
        if not (session.rooms and job.is_unevictable):
            return
        asked = cycle_state.shape.request.keys()
        rooms = [each for each in _lasting_rooms(session, job) if each.reservation.resources.keys() & asked]
        if rooms and _excess(session, QuotaRequest(job, next_request(session, job), cycle_state.pipelined)):
            inside = cycle_state.state[self.name] = ~cycle_state.nodes.everywhere()
            for each in rooms:
                inside[each.columns] = True

    def filter(self, cycle_state: CycleState) -> Mask | None:
        return cycle_state.state.get(self.name)

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        yield int(refused.sum()), "are outside the reservation that it needs, as it cannot be evicted"


def holds_too_much(preemptor: Preemptor, queue: str) -> bool:
    """Whether the queue's unevictable jobs exceed its assured share of a contested resource.

    That can happen only after the queues or the nodes change, in a reservation, or with shared GPUs.
    """
    session, tree = preemptor.session, preemptor.session.snapshot.queues
    if (
        not session.snapshot.queue_usage.non_preemptible(ROOT)
        or NonPreemptible.name in session.config.disabled_plugins
    ):
        return False
    # A last resort works out `excess_gpus` from the safe amount.
    return preemptor.excess_gpus is not None or any(
        amount > safe_amount(session, each.name, name)
        for each in tree.below_fork(queue, preemptor.job.queue)
        for name, amount in session.snapshot.queue_usage.non_preemptible(each.name).items()
        if name in preemptor.contested
    )


def safe_amount(session: Session, queue: str, resource: str) -> int:
    """What unevictable jobs always keep. That covers `deserved` as written, even if it has shrunk."""
    written = session.snapshot.queues.deserved[queue].get(resource, 0)
    return max(_assured(session).limit(queue, resource, True), written)


def _excess(session: Session, request: QuotaRequest) -> str | None:
    # Assured shares shrink with the cluster, which an autoscaler makes only as large as its jobs.
    if session.brings_nodes(request.job) and _is_within_deserved(session, request):
        return None
    return (
        (None if request.job.preemptible else _beyond_deserved(session, request))
        or _beyond_assured(session, request)
        or _beyond_assured_on_its_nodes(session, request)
        or _into_others(session, request)
    )


def _lasting_rooms(session: Session, job: Job) -> list[Room]:
    if not session.rooms or (end := job.ends_by(session.now)) is None:
        return []
    return [each for each in session.rooms.of(job).own if end <= each.reservation.end]


def _is_within_reservations(session: Session, request: QuotaRequest) -> bool:
    """Its queue's room counts on top of `deserved`, if the job will have ended when the reservation does."""
    job, rooms = request.job, session.rooms
    if not (rooms and rooms.covers(job, request.resources)):
        return False
    reserved = sum_of((each.reservation.resources, 1) for each in _lasting_rooms(session, job))
    deserved, names = session.snapshot.queues.deserved[job.queue], reserved.keys() & request.resources.keys()
    return bool(names) and all(
        _with_request(session, request, job.queue, name) <= reserved[name] + deserved.get(name, 0)
        for name in names
    )


def _is_within_deserved(session: Session, request: QuotaRequest) -> bool:
    deserved = session.snapshot.queues.deserved[request.job.queue]
    return any(map(deserved.get, request.resources)) and not _beyond_deserved(session, request)


def _beyond_deserved(session: Session, request: QuotaRequest) -> str | None:
    tree = session.snapshot.queues
    for queue in tree.path(request.job.queue):
        for name in sorted(request.resources.keys() & {*queue.deserved, *queue.guarantee}):
            limit = tree.deserved[queue.name].get(name, 0)
            if _with_request(session, request, queue.name, name) > limit:
                deserves = f"queue {queue.name} deserves {describe_amount(name, limit)}"
                return f"{deserves}: {_figures(session, request, queue.name, name)}"
    return None


def _beyond_assured(session: Session, request: QuotaRequest) -> str | None:
    assured, uses_quota = _assured(session), _uses_quota(session, request.job)
    for queue in session.snapshot.queues.path(request.job.queue):
        # Devices first: they explain most.
        for name in sorted(request.resources, key=lambda name: (not is_device(name), name)):
            on_models = session.snapshot.queues.by_model.deserved[queue.name].items()
            of_models = sum(amount for each, amount in on_models if split_name(each)[0] == name)
            limit = max(assured.limit(queue.name, name, uses_quota), of_models)
            # A queue that would keep all there is waits for nodes, which an autoscaler may add.
            if (
                limit < session.total.get(name, 0)
                and _with_request(session, request, queue.name, name) > limit
            ):
                return (
                    f"queue {queue.name} would keep {describe_amount(name, limit)} if every queue wanted "
                    f"everything: {_figures(session, request, queue.name, name)}"
                )
    return None


def _beyond_assured_on_its_nodes(session: Session, request: QuotaRequest) -> str | None:
    """Devices that the job cannot use must not let its queue keep all of those that it can."""
    job, fleet = request.job, session.fleet
    if fleet is None or (classes := session.classes_of(job)) is None or session.brings_nodes(job):
        return None
    held = session.snapshot.usage_on(classes, lambda each: each.non_preemptible(job.queue))
    for name in filter(is_device, request.resources):
        if (key := (NonPreemptible.name, job.queue, classes, name)) not in session.plugin_state:
            session.plugin_state[key] = assured_on(session.snapshot.queues, fleet, job.queue, classes, name)
        limit, used, asked = session.plugin_state[key], held.get(name, 0), request.resources[name]
        if limit < fleet.size(classes, name) and used + asked > limit:
            return (
                f"queue {job.queue} would keep {describe_amount(name, limit)} of the nodes that it can use, "
                f"if every queue wanted everything: {used} in use by such jobs, {asked} asked"
            )
    return None


def _into_others(session: Session, request: QuotaRequest) -> str | None:
    """Proportional parts overlap other queues' assured shares, so together they could fill the cluster."""
    assured, leaf, non_preemptible = (
        _assured(session),
        request.job.queue,
        session.snapshot.queue_usage.non_preemptible,
    )
    for name in sorted(request.resources):
        if _with_request(session, request, leaf, name) <= assured.reserved(leaf, name):
            continue
        for parent in (queue.parent for queue in session.snapshot.queues.path(leaf)):
            ceiling, reserved = (
                assured.ceiling(parent, name),
                assured.reserved_below(parent, name, leaf, non_preemptible),
            )
            if reserved and _with_request(session, request, parent, name) + reserved > ceiling:
                whose = "the cluster has" if parent == ROOT else f"queue {parent} allows"
                return (
                    f"{whose} {describe_amount(name, ceiling)}: {format_amount(name, reserved)} needed for "
                    f"other queues' quotas, {_figures(session, request, parent, name)}"
                )
    return None


def _uses_quota(session: Session, job: Job) -> bool:
    return _assured(session).has_quota(job.queue, [name for task in job.tasks for name in task.shape.request])


def _with_request(session: Session, request: QuotaRequest, queue: str, resource: str) -> int:
    return session.snapshot.queue_usage.non_preemptible(queue).get(resource, 0) + request.resources[resource]


def _figures(session: Session, request: QuotaRequest, queue: str, resource: str) -> str:
    non_preemptible = format_amount(
        resource, session.snapshot.queue_usage.non_preemptible(queue).get(resource, 0)
    )
    return (
        f"{non_preemptible} in use by such jobs, {format_amount(resource, request.resources[resource])} asked"
    )


def _assured(session: Session) -> AssuredShares:
    return _assured_for(session.snapshot.queues, tuple(session.total.items()))


@lru_cache(maxsize=4)
def _assured_for(tree: QueueTree, total: tuple[tuple[str, int], ...]) -> AssuredShares:
    return AssuredShares(tree, dict(total))
