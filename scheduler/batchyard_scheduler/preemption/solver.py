"""The search for victims that consolidation, reclaim and preemption share.

It evicts on the cheapest nodes until the whole gang fits, and then reprieves every victim that the gang can
do without. Last, it replays the result from the start for the plugins to approve.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.patience import seconds_lost
from batchyard_scheduler.framework.placing import place_pod_set, quota_refusal, request_of, smallest_choice
from batchyard_scheduler.framework.plugin import Plugin
from batchyard_scheduler.framework.preemptor import Preemptor
from batchyard_scheduler.framework.statement import PodChange, Victim
from batchyard_scheduler.framework.topology import constraints
from batchyard_scheduler.model.decisions import Cause, Eviction
from batchyard_scheduler.model.job import Job, Pod, SchedulingState, Task
from batchyard_scheduler.model.mentions import in_full, mention_job
from batchyard_scheduler.model.node_table import Mask
from batchyard_scheduler.model.queue import ROOT
from batchyard_scheduler.preemption.domains import in_best_domain
from batchyard_scheduler.preemption.victims import Candidates

_MOST_FAILED_NODES = 200  # one search gives up after failing on this many nodes
_FEWEST_NODES = 32  # nodes that are compared at a time
_SEARCH_WORK = 25  # what a search counts for in a cycle's budget


class Plan(NamedTuple):
    """Evictions that make room for the preemptor, and that the plugins have approved."""

    preemptor: Preemptor
    victims: list[Victim]
    seconds_lost: float
    evictions: tuple[Eviction, ...]
    changes: list[PodChange] | None  # None while they are in the statement

    def commit(self) -> None:
        """Commits the evictions and the preemptor's nomination. Nothing may have changed since the search."""
        if self.changes is not None:
            self.preemptor.statement.redo(self.changes, self.victims)
        self.preemptor.statement.commit(self.evictions)
        self.preemptor.session.budget -= _SEARCH_WORK


def solve(preemptor: Preemptor, candidates: Candidates, explain: Callable[[Job], str]) -> Plan | None:
    """On a busy cluster plans are compared, so it changes nothing. Otherwise the plan is left in place."""
    if preemptor.session.is_busy and not candidates.may_suffice():
        return None
    if not any(candidates.pods(lambda job, pod: True)):
        return None
    preemptor.extender_victims.clear()
    scenario, statement = _Scenario(preemptor, candidates), preemptor.statement
    victims = [] if scenario.fits() else scenario.search()  # pods that are on their way out may be enough
    statement.discard()
    if victims is None:
        return None
    if (lost := seconds_lost(preemptor.session, victims, preemptor.request)) > candidates.affordable:
        preemptor.is_sparing = True
        return None
    evictions, plan = _evictions(preemptor, victims, explain), None
    if all(map(candidates.evict, victims)) and scenario.place(victims):
        if objection := preemptor.session.plugins.first(Plugin.approve, preemptor):
            preemptor.note(objection)
        elif not preemptor.session.is_busy:
            return Plan(preemptor, victims, lost, evictions, None)
        else:
            plan = Plan(preemptor, victims, lost, evictions, statement.changes())
    statement.discard()
    return plan


def _evictions(
    preemptor: Preemptor, victims: list[Victim], explain: Callable[[Job], str]
) -> tuple[Eviction, ...]:
    jobs, pods = preemptor.session.snapshot.jobs, dict[str, list[str]]()
    for victim in victims:
        pods.setdefault(victim.job.id, []).extend(pod.key for pod in victim.pods)
    messages = {
        job: f"an extender chose it to make room for {mention_job(preemptor.job)}"
        if job in preemptor.extender_victims
        else explain(jobs[job])
        for job in pods
    }
    return tuple(
        Eviction(job, tuple(keys), preemptor.cause_for(jobs[job]), in_full(messages[job]), messages[job])
        for job, keys in pods.items()
    )


class _Scenario:
    def __init__(self, preemptor: Preemptor, candidates: Candidates) -> None:
        self._preemptor = preemptor
        self._candidates = candidates
        self._statement = preemptor.statement
        self._counts = smallest_choice(preemptor.session, preemptor.job, preemptor.pod_set)
        self._failures = 0

    def search(self) -> list[Victim] | None:
        if not self._make_room_for_all(constraints.of_job(self._preemptor.session, self._preemptor.job)):
            return None
        self._statement.withdraw_placements()
        return self._without_needless() if self._free_quota() and self._free_share() else None

    def fits(self, victims: Iterable[Victim] = ()) -> bool:
        for task, count in self._counts if len(self._preemptor.job.tasks) == 1 else ():
            if self._statement.cycle_state(task, pipelined=True).slots().sum() < count:
                return False
        checkpoint = self._statement.checkpoint()
        fits = self.place(victims)
        self._statement.rollback(checkpoint)
        return fits

    def place(self, victims: Iterable[Victim]) -> bool:
        statement, preemptor = self._statement, self._preemptor
        if not preemptor.has_preempted_enough():
            return False
        earlier = set(preemptor.session.snapshot.allocation_of(preemptor.job.id).pods)
        if place_pod_set(statement, preemptor.pod_set, pipelined=True) or not self._move(victims):
            return False
        if preemptor.cause is Cause.MOVED and (
            preemptor.session.rooms or any(task.shape.spreads for task in preemptor.job.tasks)
        ):
            # A victim's new place may undo the spread for which it was moved, or take what a room needs.
            statement.withdraw_nominations(but=earlier)
            return place_pod_set(statement, preemptor.pod_set, pipelined=True) is None
        return True

    def _move(self, victims: Iterable[Victim]) -> bool:
        """In a consolidation, every victim needs a new place."""
        if self._preemptor.cause is not Cause.MOVED:
            return True
        counts = Counter((victim.job.id, pod.task) for victim in victims for pod in victim.pods)
        for (job_id, task), count in counts.items():
            job = self._preemptor.session.snapshot.jobs[job_id]
            if self._statement.cycle_state(job.task(task), pipelined=True, job=job).place(count) < count:
                return False
        return True

    def _make_room_for_all(self, topology_constraints: list[constraints.TopologyConstraint]) -> bool:
        if topology_constraints:
            work = partial(self._make_room_for_all, topology_constraints[1:])
            return in_best_domain(
                self._preemptor, self._candidates, topology_constraints[0], self._counts, work
            )
        for task, count in self._counts:
            work = partial(self._make_room, task, count)
            wanted = constraints.of_task(self._preemptor.session, task)
            if not (
                in_best_domain(self._preemptor, self._candidates, wanted, self._counts, work)
                if wanted
                else work()
            ):
                return False
        return True

    def _make_room(self, task: Task, count: int) -> bool:
        cycle_state = self._statement.cycle_state(task, pipelined=True)
        missing = count - cycle_state.place(count)
        if not missing:
            return True
        with self._preemptor.session.emptied.statement(self._preemptor.job) as empty:
            possible = empty.cycle_state(task).feasible()
        for domain in cycle_state.domains:
            possible &= domain.nodes
            self._failures = 0
        columns = self._columns_with_victims(possible)
        heap: list[tuple[Any, int]] = []
        while missing and self._failures < _MOST_FAILED_NODES:
            if not heap:
                if not (window := list(islice(columns, max(_FEWEST_NODES, 2 * missing)))):
                    break
                plans = ((self._candidates.plan(cycle_state, column, set()), column) for column in window)
                heap = sorted((plan[0], column) for plan, column in plans if plan)
                continue
            cost, column = heapq.heappop(heap)
            plan = self._candidates.plan(cycle_state, column, set())
            if plan and plan[0] > cost:  # evictions on other nodes have used up these jobs' spare pods
                heapq.heappush(heap, (plan[0], column))
            elif plan and (placed := self._evict_on_node(cycle_state, column, missing)):
                missing -= placed
                heapq.heappush(heap, (cost, column))
        return not missing

    def _columns_with_victims(self, possible: Mask) -> Iterator[int]:
        columns, left = self._preemptor.session.snapshot.nodes.columns, possible.copy()
        for pod in self._candidates.pods(lambda job, pod: pod.node in columns and left[columns[pod.node]]):
            left[columns[pod.node]] = False
            yield columns[pod.node]

    def _evict_on_node(self, cycle_state: CycleState, column: int, missing: int) -> int:
        """Evicts on one node until a pod fits there. Returns how many could then be placed anywhere."""
        wanted = _wanted_nearby(cycle_state, cycle_state.nodes.nodes[column].name)
        placed = self._evict_on_node_sparing(wanted, cycle_state, column, missing) if wanted else 0
        return placed or self._evict_on_node_sparing(set(), cycle_state, column, missing)

    def _evict_on_node_sparing(
        self, barred: set[str], cycle_state: CycleState, column: int, missing: int
    ) -> int:
        checkpoint, node = self._statement.checkpoint(), cycle_state.nodes.nodes[column].name
        while plan := self._candidates.plan(cycle_state, column, barred):
            if protected := next((pod for pod in plan[1] if not self._candidates.take(pod)), None):
                barred.add(protected.job or "")
                self._statement.rollback(checkpoint)
                continue
            # A filter may object to a neighbour, whatever its size.
            for pod, _ in self._candidates.in_order(
                each for each in cycle_state.pods_on(node) if each.job not in barred
            ):
                if self._passes_filters(cycle_state, column):
                    break
                self._candidates.take(pod)
            if self._preemptor.session.config.extenders:
                self._passes_filters(cycle_state, column)  # the extenders have not seen the last victim yet
            if not cycle_state.place_on([node]):
                placed = 1 + cycle_state.place(missing - 1)
                if self._move(self._statement.victims[checkpoint.victims :]):
                    return placed
            break
        self._statement.rollback(checkpoint)
        self._failures += 1
        return 0

    def _passes_filters(self, cycle_state: CycleState, column: int) -> bool:
        """Whether the node passes the filters, after evicting any further victims that an extender names."""
        node = cycle_state.nodes.nodes[column].name
        cycle_state.further_victims.clear()
        while not cycle_state.feasible()[column]:
            keys = cycle_state.further_victims.pop(node, ())
            named = (
                [
                    pod
                    for pod in cycle_state.pods_on(node)
                    if pod.key in keys and pod.state is SchedulingState.ACTIVE
                ]
                if keys
                else []
            )
            if not (named and all(map(self._candidates.take_named, named))):
                return False
        return True

    def _free_quota(self) -> bool:
        session, job, request = self._preemptor.session, self._preemptor.job, request_of(self._counts)
        reason = quota_refusal(session, job, request, pipelined=True)

        def relieves(victim: Job, pod: Pod) -> bool:
            queue, resource = (reason and reason.short_of) or (ROOT, None)
            return session.snapshot.queues.is_within(victim.queue, queue) and resource in (None, *pod.request)

        pods = self._candidates.pods(relieves)
        while reason and reason.eviction_helps and (pod := next(pods, None)):
            self._candidates.take(pod)
            after = quota_refusal(session, job, request, pipelined=True)
            if after and after.short_of != reason.short_of:
                pods = self._candidates.pods(relieves)
            reason = after
        return reason is None

    def _free_share(self) -> bool:
        """A reclaim that also preempts may have to preempt more, to stay within its queue's share."""
        preemptor = self._preemptor
        pods = self._candidates.pods(lambda job, pod: job.queue == preemptor.job.queue)
        while not preemptor.has_preempted_enough():
            if (pod := next(pods, None)) is None:
                return False
            self._candidates.take(pod)
        return True

    def _without_needless(self) -> list[Victim]:
        """Reprieves the victims that are not needed, trying the most valuable first, and returns the rest."""
        victims = dict(enumerate(self._statement.victims))
        evicted_gangs = {victim.job.id for victim in victims.values() if victim.is_gang}

        def worth(number: int) -> Any:
            return self._candidates.rank(victims[number].job, victims[number].is_gang), number

        def are_only_named_left(but: int) -> bool:
            """An extender may add to the preemptor's own victims, but may not supply all of them."""
            others = (
                {each.job.id for key, each in victims.items() if key != but}
                if self._preemptor.extender_victims
                else None
            )
            return bool(others and others <= self._preemptor.extender_victims)

        is_plainly_needed = self._judge_by_room()
        for number in sorted(victims, key=worth, reverse=True):
            victim = victims[number]
            if (victim.job.id in evicted_gangs and not victim.is_gang) or is_plainly_needed(victim):
                continue
            if victim.job.id not in self._preemptor.extender_victims and are_only_named_left(but=number):
                continue
            checkpoint = self._statement.checkpoint()
            self._statement.put_back(victim)
            if self.fits(each for key, each in victims.items() if key != number):
                del victims[number]
                evicted_gangs.discard(victim.job.id)
                is_plainly_needed = self._judge_by_room()
            else:
                self._statement.rollback(checkpoint)
        return list(victims.values())

    def _judge_by_room(self) -> Callable[[Victim], bool]:
        """Returns a fast test for victims that are certainly needed, going by resources alone."""
        if len(self._preemptor.job.tasks) > 1:
            return lambda victim: False
        [(task, count)] = self._counts
        cycle_state = self._statement.cycle_state(task, pipelined=True)
        slack, columns = int(cycle_state.slots().sum()) - count, cycle_state.nodes.columns
        return lambda victim: any(
            cycle_state.room(column)
            - cycle_state.room(column, beside=self._preemptor.session.snapshot.taken_by(pod))
            > slack
            for pod in victim.pods
            if (column := columns.get(pod.node)) is not None
        )


def _wanted_nearby(cycle_state: CycleState, node: str) -> set[str]:
    """The jobs on the node that the pod's required affinity may rest on."""
    snapshot, terms = (
        cycle_state.session.snapshot,
        [term for term in cycle_state.pod_info.terms if term.is_attraction],
    )
    return {
        pod.job
        for pod in (cycle_state.pods_on(node) if terms else ())
        if pod.job
        and all(snapshot.pod_index.pod_info_of(pod).meets(term, snapshot.cluster_objects) for term in terms)
    }
