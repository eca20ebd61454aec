"""Chooses the jobs that may ask for new nodes, by admitting them one by one to a cluster of any size."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from batchyard_scheduler.autoscaling.placeholders import node_terms, placeholders_for
from batchyard_scheduler.fairness.shares import work_out_shares
from batchyard_scheduler.framework.placing import quota_refusal, request_of, smallest_choice
from batchyard_scheduler.framework.plugin import Plugin, QuotaRequest
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.statement import Statement
from batchyard_scheduler.framework.topology.constraints import Counts, Domain
from batchyard_scheduler.framework.turns import turns
from batchyard_scheduler.model.autoscaling import Autoscaling, Placeholders, ScaleUp
from batchyard_scheduler.model.gpu_models import split_name
from batchyard_scheduler.model.job import Job, Pod, SchedulingState, Task
from batchyard_scheduler.model.quantity import describe_amount, format_amount
from batchyard_scheduler.model.queue import ROOT
from batchyard_scheduler.model.reason import RESERVED, Reason
from batchyard_scheduler.model.resources import LARGEST_AMOUNT, Resources, add_to, raise_to, sum_of
from batchyard_scheduler.model.selectors import Requirement, Term
from batchyard_scheduler.plugins.shortages import over_capability
from batchyard_scheduler.queueing.equivalence import EquivalenceClass

WAITING_FOR_NODES = "WaitingForNodes"
# These two quotas may refuse a job only because the cluster is small, even though nodes have room.
_BOUND_BY_SIZE = frozenset({"GuaranteedToOthers", "NonPreemptibleOverQuota"})
HELPED_BY_NODES = _BOUND_BY_SIZE | {
    WAITING_FOR_NODES, "GangDoesNotFit", "NoDomainFits", "NoNodeFits", "PodTooLarge", "UnknownTopology",
    "UnknownGpuModel", RESERVED,
}  # fmt: skip
MOST_TURNS = 1000
_QUOTA_UNREAD = Reason("ResourceQuota", "")


class _GrownSession(Session):
    """Queues take turns by weight and by the pods that they ask for. Shares mean nothing without a size."""

    may_grow = True

    def __init__(self, actual: Session, gpu_models: tuple[str, ...]) -> None:
        tree = actual.snapshot.queues
        names = {name for guarantee in tree.guarantee.values() for name in guarantee}
        shares = work_out_shares(tree, dict(actual.total) | dict.fromkeys(names, LARGEST_AMOUNT), {})
        super().__init__(actual.snapshot.fork(), actual.plugins, actual.config, shares, actual.now)
        present = actual.snapshot.nodes.domains(actual.snapshot.model_label).names
        of_quotas = (split_name(name)[1] for name in tree.model_quotas)
        self.known_gpu_models = tuple(sorted({*present, *of_quotas, *gpu_models}))
        self.asked = Counter[str]()  # pods by queue
        self._present, self._root = actual.total, shares[ROOT]
        self._root.fair = dict(actual.total)

    def expect(self, resources: Iterable[str]) -> None:
        """Users are compared by their part of the total, so that must have these resources too."""
        for name in resources:
            self._root.fair.setdefault(name, LARGEST_AMOUNT)

    def quota_refusal(self, job: Job, request: Resources) -> Reason | None:
        """Asks on the smallest cluster that would do, since that is all that an autoscaler provides."""
        fixed = self._root.fair
        self._root.fair = sum_of([(self.snapshot.queue_usage.allocated(ROOT), 1), (request, 1)])
        raise_to(self._root.fair, self._present)
        try:
            return quota_refusal(self, job, request, pipelined=True)
        finally:
            self._root.fair = fixed

    def admitted_pods(self, job: Job, task: Task, most: int) -> int:
        def is_refused(pods: int) -> bool:
            return self.quota_refusal(job, sum_of([(task.shape.request, pods)])) is not None

        return bisect_left(range(1, most + 1), True, key=is_refused)

    def queue_key(self, queue: str, job: Job) -> tuple[Any, ...]:
        tree = self.snapshot.queues
        weight, pods = tree[queue].weight if queue in tree else 0, self.asked[queue] + job.min_available
        return not weight, pods / (weight or 1), job.submitted_at, job.id


class Planner:
    def __init__(self, actual: Session, autoscaling: Autoscaling) -> None:
        self.scale_ups: dict[str, ScaleUp] = {}
        self.objections: dict[str, str] = {}
        self.namespaces: set[str] = set()  # whose ResourceQuotas matter
        self.turns_taken = 0
        self._actual, self._session, self._autoscaling = (
            actual,
            _GrownSession(actual, autoscaling.gpu_models),
            autoscaling,
        )
        self._placeholders = 0
        self._asked_in: dict[str, dict[str, int]] = {}  # by namespace

    def serve(self, equiv_classes: list[EquivalenceClass]) -> None:
        self._session.expect(name for each in equiv_classes for name in each.request)
        for turn in turns(self._session, equiv_classes):
            if turn.job.id in self.scale_ups:
                continue
            if self.turns_taken == MOST_TURNS:
                return
            self.turns_taken += 1
            with self._session.guarding(turn.job), self._session.statement(turn.job) as statement:
                answer = self._admit(statement)
                if isinstance(answer, ScaleUp):
                    self._count(statement, answer)
                    turn.served = True
                elif answer and answer.message:
                    self.objections[turn.equiv_class.kind] = self._worded(turn.job, answer)

    def lasting_objection(self, job: Job) -> Reason | None:
        """Why new nodes would not let the job start, even if no other job asked for any."""
        with self._session.statement(job) as statement:
            answer = self._admit(statement, minds_namespace=False)
        return None if isinstance(answer, ScaleUp) else answer

    def _admit(self, statement: Statement, minds_namespace: bool = True) -> ScaleUp | Reason | None:
        session, job = self._session, statement.job
        pod_set = session.next_pod_set(job)
        if pod_set is None or (pod_set.is_spare and not self._may_add_spare_pods(job)):
            return None
        counts = smallest_choice(session, job, pod_set)
        request = request_of(counts)
        reason = session.plugins.first(Plugin.pre_enqueue, session, job)
        reason = reason or session.quota_refusal(job, request)
        today = None if reason else quota_refusal(self._actual, job, request, pipelined=True)
        if reason := reason or (today if today and today.code not in _BOUND_BY_SIZE else None):
            return reason
        if minds_namespace and (reason := self._beyond_resource_quota(job, request)):
            return reason
        for task, count in counts:
            statement.place_all(job, task, {"": count}, pipelined=True)
        if job.is_adopted:
            counts = self._with_spare_pods(statement, counts)
        placeholders = self._placeholders_for(job, counts, pad=today is not None)
        if isinstance(placeholders, Reason):
            return placeholders
        since = self._autoscaling.scale_ups.get(job.id, ScaleUp(session.now)).since
        return ScaleUp(since, {task.name: count for task, count in counts}, placeholders)

    def _may_add_spare_pods(self, job: Job) -> bool:
        """An adopted job's operator has made each pod because it wants it to run."""
        return job.is_adopted or not self._session.snapshot.allocation_of(job.id).active

    def _with_spare_pods(self, statement: Statement, counts: Counts) -> Counts:
        session, job, found = self._session, statement.job, []
        least = {task.name: count for task, count in counts}
        left = self._autoscaling.max_placeholders - sum(least.values())
        left -= self._placeholders if self._has_hidden_constraints(job) else 0
        for task in session.tasks_in_order(job):
            vacant = session.snapshot.allocation_of(job.id).vacant(task)
            if more := session.admitted_pods(job, task, min(vacant, left)):
                statement.place_all(job, task, {"": more}, pipelined=True)
                left -= more
            if count := least.get(task.name, 0) + more:
                found.append((task, count))
        return found

    def _has_hidden_constraints(self, job: Job) -> bool:
        """Whether Batchyard limits an adopted job's nodes in a way that its pods do not show."""
        has_topology = job.topology or any(task.topology for task in job.tasks)
        return bool(has_topology or self._session.snapshot.queues.pool_of(job.queue))

    def _beyond_resource_quota(self, job: Job, request: Resources) -> Reason | None:
        if job.is_adopted:  # the quota has counted its pods already
            return None
        self.namespaces.add(job.namespace)
        if (room := self._autoscaling.quota_room.get(job.namespace)) is None:
            return None if job.id in self._autoscaling.scale_ups else _QUOTA_UNREAD
        for name in sorted(room.keys() & request.keys()):
            if request[name] > (left := room[name] - self._asked_in.get(job.namespace, {}).get(name, 0)):
                figures = f"{describe_amount(name, max(0, left))}: {format_amount(name, request[name])} asked"
                message = f"a ResourceQuota of namespace {job.namespace} leaves {figures}"
                return Reason("ResourceQuota", message)
        return None

    def _placeholders_for(self, job: Job, counts: Counts, pad: bool) -> tuple[Placeholders, ...] | Reason:
        session, found = self._session, []
        models, shortage = self._exhausted_models(job, request_of(counts))
        for task, count in counts:
            also = tuple(each for resource, each in models if resource in task.shape.request)
            if not (terms := node_terms(session, job, task, also)):
                is_quota = shortage and node_terms(session, job, task)
                return shortage if shortage and is_quota else _no_node_can_serve(task.name)
            padding = self._padding(job, task) if pad else 0
            found.append(placeholders_for(session, job, task, count, padding, terms))
        if job.is_adopted and not (pad or models or self._has_hidden_constraints(job)):
            return ()
        most, needed = self._autoscaling.max_placeholders, sum(each.replicas for each in found)
        if self._placeholders + needed > most:
            taken = "" if needed > most else ", which are taken by jobs ahead of it"
            return Reason(
                "TooManyPlaceholders", f"it needs {needed:,} of at most {most:,} placeholders{taken}"
            )
        return tuple(found)

    def _exhausted_models(
        self, job: Job, request: Resources
    ) -> tuple[list[tuple[str, Requirement]], Reason | None]:
        """For each GPU model whose quota has no room: its resource, and a requirement that rules it out."""
        snapshot, found, reason = self._session.snapshot, [], None
        for name in sorted(snapshot.queues.model_quotas):
            resource, model = split_name(name)
            asked = QuotaRequest(job, {name: request.get(resource, 0)}, pipelined=True)
            if shortage := over_capability(snapshot.queues.by_model, snapshot.model_usage, asked):
                found.append((resource, Requirement(snapshot.model_label, "NotIn", (model,))))
                reason = reason or shortage.reason()
        return found, reason

    def _padding(self, job: Job, task: Task) -> int:
        """How many of the task's pods fit in free room that a quota denies to the job.

        An autoscaler would put so many placeholders there, and add no node for them.
        """
        nodes, trial = self._actual.snapshot.nodes, self._padded
        since, is_old = self._autoscaling.scale_ups.get(job.id, ScaleUp(trial.now)).since, nodes.everywhere()
        for name, node in self._autoscaling.new_nodes.items():
            is_old[nodes.columns[name]] = node.joined_at < since
        with trial.statement(job) as statement, statement.within(Domain((task.name,), is_old)):
            placed = statement.cycle_state(task, pipelined=True).place(self._autoscaling.max_placeholders)
            statement.keep()
        return placed

    @cached_property
    def _padded(self) -> Session:
        """The cluster with the padding so far in place, so that no room is padded twice."""
        actual = self._actual
        return Session(actual.snapshot.fork(), actual.plugins, actual.config, actual.shares, actual.now)

    def _count(self, statement: Statement, scale_up: ScaleUp) -> None:
        job, snapshot = statement.job, self._session.snapshot
        statement.keep()
        self.scale_ups[job.id] = scale_up
        self._placeholders += sum(each.replicas for each in scale_up.placeholders)
        for queue in snapshot.queues.path(job.queue):
            self._session.asked[queue.name] += sum(scale_up.counts.values())
        for name, count in scale_up.counts.items():
            task = job.task(name)
            if not job.is_adopted:
                add_to(self._asked_in.setdefault(job.namespace, {}), task.shape.request, count)
            for quota in snapshot.queues.model_quotas:  # it counts for every model that it may get
                resource, model = split_name(quota)
                on_model: Term = (Requirement(snapshot.model_label, "In", (model,)),)
                if resource in task.shape.request and node_terms(self._session, job, task, on_model):
                    pod = Pod("", "", {quota: task.shape.request[resource]}, state=SchedulingState.NOMINATED)
                    snapshot.model_usage.count_pod(job, pod, count)

    def _worded(self, job: Job, reason: Reason) -> str:
        top = self._session.snapshot.queues.path(job.queue)[-1:]
        is_shared = reason.code != "TooManyPlaceholders" and any(
            self._session.asked[each.name] for each in top
        )
        return "counting the jobs that ask before it, " * is_shared + reason.redactable


def _no_node_can_serve(task: str) -> Reason:
    return Reason("NoNodeFits", f"no new node could meet the constraints of task {task}")
