"""The solver that consolidation, reclaim and preemption share.

It clears the cheapest nodes until the whole gang fits, then puts back every victim that the gang
can do without, and then plays the result through once more, from the start, for the plugins to judge.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from batchyard_scheduler.framework.cycle_state import Attempt
from batchyard_scheduler.framework.placing import place_need, quota_refusal, request_of, smallest_choice
from batchyard_scheduler.framework.plugin import Plugin
from batchyard_scheduler.framework.statement import Victim
from batchyard_scheduler.model.decisions import Cause, Eviction
from batchyard_scheduler.model.job import Job, Pod, PodState, Task
from batchyard_scheduler.model.mentions import in_full, mention_job
from batchyard_scheduler.model.node_table import Mask
from batchyard_scheduler.model.queue import ROOT
from batchyard_scheduler.preemption.domains import in_best_domain
from batchyard_scheduler.preemption.preemptor import Claim
from batchyard_scheduler.preemption.victims import Candidates
from batchyard_scheduler.topology import constraints

_MOST_FAILED_NODES = 200  # that one search tries in vain before it gives up
_FEWEST_NODES = 32  # that are compared at a time
_SEARCH_WORK = 25  # what a search counts for in a cycle's budget


def solve(claim: Claim, candidates: Candidates, explain: Callable[[Job], str]) -> bool:
    """Commits evictions and the claimant's nomination, or else changes nothing."""
    if not any(candidates.pods(lambda job, pod: True)):
        return False
    claim.named.clear()
    scenario, statement = _Scenario(claim, candidates), claim.statement
    victims = [] if scenario.fits() else scenario.search()  # pods that are on their way out may be enough
    statement.discard()
    if victims is None:
        return False
    pods: dict[str, list[str]] = {}
    for victim in victims:
        pods.setdefault(victim.job.id, []).extend(pod.key for pod in victim.pods)
    messages = {
        job: f"an extender chose it to make room for {mention_job(claim.job)}"
        if job in claim.named
        else explain(claim.session.snapshot.jobs[job])
        for job in pods
    }
    evictions = tuple(
        Eviction(job, tuple(keys), claim.cause, in_full(messages[job]), messages[job])
        for job, keys in pods.items()
    )
    if all(map(candidates.evict, victims)) and scenario.place(victims):
        if (objection := claim.session.plugins.first(Plugin.approve, claim)) is None:
            statement.commit(evictions)
            claim.session.budget -= _SEARCH_WORK
            return True
        claim.note(objection)
    statement.discard()
    return False


class _Scenario:
    def __init__(self, claim: Claim, candidates: Candidates) -> None:
        self._claim = claim
        self._candidates = candidates
        self._statement = claim.statement
        self._counts = smallest_choice(claim.session, claim.job, claim.need)
        self._failures = 0

    def search(self) -> list[Victim] | None:
        if not self._make_room_for_all(constraints.of_job(self._claim.session, self._claim.job)):
            return None
        victims = list(self._statement.victims)
        self._statement.discard()
        for victim in victims:
            self._statement.evict(victim)
        return self._without_needless() if self._free_quota() else None

    def fits(self, victims: Iterable[Victim] = ()) -> bool:
        for task, count in self._counts if len(self._claim.job.tasks) == 1 else ():
            if self._statement.attempt(task, later=True).slots().sum() < count:
                return False
        checkpoint = self._statement.checkpoint()
        fits = self.place(victims)
        self._statement.rollback(checkpoint)
        return fits

    def place(self, victims: Iterable[Victim]) -> bool:
        statement, claim = self._statement, self._claim
        earlier = set(claim.session.snapshot.holding(claim.job.id).pods)
        if place_need(statement, claim.need, later=True) or not self._move(victims):
            return False
        if claim.cause is Cause.MOVED and any(task.shape.spreads for task in claim.job.tasks):
            # A victim's new place may undo the spread for which it was moved.
            statement.withdraw_nominations(but=earlier)
            return place_need(statement, claim.need, later=True) is None
        return True

    def _move(self, victims: Iterable[Victim]) -> bool:
        """In a consolidation, every victim needs a new place."""
        if self._claim.cause is not Cause.MOVED:
            return True
        counts = Counter((victim.job.id, pod.task) for victim in victims for pod in victim.pods)
        for (job_id, task), count in counts.items():
            job = self._claim.session.snapshot.jobs[job_id]
            if self._statement.attempt(job.task(task), later=True, job=job).place(count) < count:
                return False
        return True

    def _make_room_for_all(self, gatherings: list[constraints.Gathering]) -> bool:
        if gatherings:
            work = partial(self._make_room_for_all, gatherings[1:])
            return in_best_domain(self._claim, self._candidates, gatherings[0], self._counts, work)
        for task, count in self._counts:
            work = partial(self._make_room, task, count)
            wanted = constraints.of_task(self._claim.session, task)
            if not (
                in_best_domain(self._claim, self._candidates, wanted, self._counts, work)
                if wanted
                else work()
            ):
                return False
        return True

    def _make_room(self, task: Task, count: int) -> bool:
        attempt = self._statement.attempt(task, later=True)
        missing = count - attempt.place(count)
        if not missing:
            return True
        with self._claim.session.emptied.statement(self._claim.job) as empty:
            possible = empty.attempt(task).feasible()
        for confine in attempt.confines:
            possible &= confine.nodes
            self._failures = 0
        columns = self._columns_with_victims(possible)
        heap: list[tuple[Any, int]] = []
        while missing and self._failures < _MOST_FAILED_NODES:
            if not heap:
                if not (window := list(islice(columns, max(_FEWEST_NODES, 2 * missing)))):
                    break
                plans = ((self._candidates.plan(attempt, column, set()), column) for column in window)
                heap = sorted((plan[0], column) for plan, column in plans if plan)
                continue
            cost, column = heapq.heappop(heap)
            plan = self._candidates.plan(attempt, column, set())
            if plan and plan[0] > cost:  # victims elsewhere have used up its spare pods
                heapq.heappush(heap, (plan[0], column))
            elif plan and (placed := self._clear(attempt, column, missing)):
                missing -= placed
                heapq.heappush(heap, (cost, column))
        return not missing

    def _columns_with_victims(self, possible: Mask) -> Iterator[int]:
        columns, left = self._claim.session.snapshot.nodes.columns, possible.copy()
        for pod in self._candidates.pods(lambda job, pod: pod.node in columns and left[columns[pod.node]]):
            left[columns[pod.node]] = False
            yield columns[pod.node]

    def _clear(self, attempt: Attempt, column: int, missing: int) -> int:
        """Evicts on one node until a pod fits there. Returns how many could then be placed anywhere."""
        wanted = _wanted_nearby(attempt, attempt.nodes.nodes[column].name)
        placed = self._clear_sparing(wanted, attempt, column, missing) if wanted else 0
        return placed or self._clear_sparing(set(), attempt, column, missing)

    def _clear_sparing(self, barred: set[str], attempt: Attempt, column: int, missing: int) -> int:
        checkpoint, node = self._statement.checkpoint(), attempt.nodes.nodes[column].name
        while plan := self._candidates.plan(attempt, column, barred):
            if protected := next((pod for pod in plan[1] if not self._candidates.take(pod)), None):
                barred.add(protected.job or "")
                self._statement.rollback(checkpoint)
                continue
            # A filter may object to a neighbour, whatever its size.
            for pod, _ in self._candidates.in_order(
                each for each in attempt.pods_on(node) if each.job not in barred
            ):
                if self._passes_filters(attempt, column):
                    break
                self._candidates.take(pod)
            if self._claim.session.config.extenders:
                self._passes_filters(attempt, column)  # they have yet to hear of the last victim
            if not attempt.place_on([node]):
                placed = 1 + attempt.place(missing - 1)
                if self._move(self._statement.victims[checkpoint.victims :]):
                    return placed
            break
        self._statement.rollback(checkpoint)
        self._failures += 1
        return 0

    def _passes_filters(self, attempt: Attempt, column: int) -> bool:
        """If need be, after evicting the further victims that an extender names."""
        node = attempt.nodes.nodes[column].name
        attempt.further_victims.clear()
        while not attempt.feasible()[column]:
            keys = attempt.further_victims.pop(node, ())
            named = (
                [pod for pod in attempt.pods_on(node) if pod.key in keys and pod.state is PodState.ACTIVE]
                if keys
                else []
            )
            if not (named and all(map(self._candidates.take_named, named))):
                return False
        return True

    def _free_quota(self) -> bool:
        session, job, request = self._claim.session, self._claim.job, request_of(self._counts)
        reason = quota_refusal(session, job, request, later=True)

        def relieves(victim: Job, pod: Pod) -> bool:
            queue, resource = (reason and reason.short_of) or (ROOT, None)
            return session.snapshot.queues.is_within(victim.queue, queue) and resource in (None, *pod.request)

        pods = self._candidates.pods(relieves)
        while reason and reason.eviction_helps and (pod := next(pods, None)):
            self._candidates.take(pod)
            after = quota_refusal(session, job, request, later=True)
            if after and after.short_of != reason.short_of:
                pods = self._candidates.pods(relieves)
            reason = after
        return reason is None

    def _without_needless(self) -> list[Victim]:
        """Those that it would hurt most to lose get the first chance to stay."""
        victims = dict(enumerate(self._statement.victims))
        doomed = {victim.job.id for victim in victims.values() if victim.is_gang}

        def worth(number: int) -> Any:
            return self._candidates.rank(victims[number].job, victims[number].is_gang), number

        def are_only_named_left(but: int) -> bool:
            """An extender adds victims to a claim's own, and gives it no right to evict them alone."""
            others = (
                {each.job.id for key, each in victims.items() if key != but} if self._claim.named else None
            )
            return bool(others and others <= self._claim.named)

        is_plainly_needed = self._judge_by_room()
        for number in sorted(victims, key=worth, reverse=True):
            victim = victims[number]
            if (victim.job.id in doomed and not victim.is_gang) or is_plainly_needed(victim):
                continue
            if victim.job.id not in self._claim.named and are_only_named_left(but=number):
                continue
            checkpoint = self._statement.checkpoint()
            self._statement.put_back(victim)
            if self.fits(each for key, each in victims.items() if key != number):
                del victims[number]
                doomed.discard(victim.job.id)
                is_plainly_needed = self._judge_by_room()
            else:
                self._statement.rollback(checkpoint)
        return list(victims.values())

    def _judge_by_room(self) -> Callable[[Victim], bool]:
        """Whether one of a victim's pods would leave too little room, which is far quicker than a trial."""
        if len(self._claim.job.tasks) > 1:
            return lambda victim: False
        [(task, count)] = self._counts
        attempt = self._statement.attempt(task, later=True)
        slack, columns = int(attempt.slots().sum()) - count, attempt.nodes.columns
        return lambda victim: any(
            attempt.room(column) - attempt.room(column, beside=pod.request) > slack
            for pod in victim.pods
            if (column := columns.get(pod.node)) is not None
        )


def _wanted_nearby(attempt: Attempt, node: str) -> set[str]:
    """The jobs on the node that the pod's required affinity may rest on."""
    snapshot, terms = attempt.session.snapshot, [term for term in attempt.traits.terms if term.is_attraction]
    return {
        pod.job
        for pod in (attempt.pods_on(node) if terms else ())
        if pod.job
        and all(snapshot.census.traits_of(pod).meets(term, snapshot.surroundings) for term in terms)
    }
