"""Ranks the candidates for eviction, and evicts those that no plugin protects."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import Plugin
from batchyard_scheduler.framework.preemptor import Preemptor
from batchyard_scheduler.framework.statement import Victim
from batchyard_scheduler.model.decisions import Cause
from batchyard_scheduler.model.job import Job, Pod, SchedulingState
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.resources import Resources, add_to, dominant_share, sum_of

_Choice = tuple[Pod, bool]  # a pod, and whether its whole gang would go with it


class Candidates:
    """The jobs that a preemptor may evict. Spare pods go first, then the lowest and newest gangs."""

    def __init__(
        self, preemptor: Preemptor, queues: Iterable[str], is_eligible: Callable[[Job], bool]
    ) -> None:
        self._preemptor = preemptor
        self._session = session = preemptor.session
        self._snapshot = session.snapshot
        self._is_eligible = is_eligible
        self._ranks: dict[tuple[str, bool], tuple[Any, ...]] = {}
        self._open: dict[str, bool] = {}
        self._saturation = {
            queue: session.queue_status(queue).saturation(preemptor.contested) for queue in queues
        }

    def pods(self, is_useful: Callable[[Job, Pod], bool]) -> Iterator[Pod]:
        """Lazily yields the candidates' pods, likeliest victim first."""
        queues = sorted(self._saturation, key=lambda queue: (-self._saturation[queue], queue))
        for spares_only, by_queue in (
            (True, self._session.elastic_by_queue),
            (False, self._session.running_by_queue),
        ):
            for job in (
                job for queue in queues for job in filter(self._is_eligible, by_queue.get(queue, ()))
            ):
                for pod in self._active(job):
                    if (
                        is_useful(job, pod)
                        and (not spares_only or self._is_spare(job, pod))
                        and self._has(job)
                    ):
                        yield pod

    def rank(self, job: Job, is_gang: bool) -> tuple[Any, ...]:
        """Returns a sort key: the lowest is evicted first."""
        if (job.id, is_gang) not in self._ranks:
            self._ranks[job.id, is_gang] = is_gang, -self._saturation.get(job.queue, 0), *job.expendability
        return self._ranks[job.id, is_gang]

    def cost_of(self, victims: list[Victim]) -> tuple[Any, ...]:
        """Returns a sort key for a set of victims. Unlike `rank`, it ignores their age."""
        worst = max((self.rank(each.job, each.is_gang)[:3] for each in victims), default=())
        return worst, dominant_share(sum_of((each.request, 1) for each in victims), self._session.total)

    def in_order(self, pods: Iterable[Pod]) -> list[_Choice]:
        """Returns the evictable pods in order, each with whether its whole gang would go."""
        ours = [
            pod
            for pod in pods
            if pod.job and pod.state is SchedulingState.ACTIVE and self._has(self._job_of(pod))
        ]
        ours.sort(key=lambda pod: (pod.job, -pod.replica, pod.task))
        taken: dict[tuple[str, str | None], int] = {}  # spare pods, by job and by task
        ordered = []
        for pod in ours:
            job = self._job_of(pod)
            allocation, keys = self._snapshot.allocation_of(job.id), ((job.id, None), (job.id, pod.task))
            is_spare = taken.get(keys[0], 0) < allocation.spare(job)
            is_spare = is_spare and taken.get(keys[1], 0) < allocation.spare(job, job.task(pod.task))
            for key in keys if is_spare else ():
                taken[key] = taken.get(key, 0) + 1
            ordered.append((pod, not is_spare))
        return sorted(ordered, key=self._rank_of)

    def plan(self, cycle_state: CycleState, column: int, barred: set[str]) -> tuple[Any, list[Pod]] | None:
        """The cost and the pods of making room on a node for one more pod, going by resources alone."""
        free, rows = cycle_state.usable_on(column), cycle_state.nodes.rows
        lacking = {name: amount - free[rows[name]] for name, amount in cycle_state.shape.request.items()}
        there = self._snapshot.pods_on(cycle_state.nodes.nodes[column].name)
        ordered = self.in_order(pod for pod in there if pod.job not in barred)
        if not ordered:
            return None
        if all(amount <= 0 for amount in lacking.values()):  # a filter is in the way, not a lack of room
            return self._cost(ordered[:1]), []
        # Among victims of one rank, the newest may be a large gang where a small job would do.
        harms = {each[0].key: self._harm([each]) for each in ordered}
        by_size = sorted(ordered, key=lambda each: (self._rank_of(each)[:3], harms[each[0].key]))
        alone = next(([each] for each in by_size if _cover(lacking, [each])), None)
        orders = [ordered] if by_size == ordered else [ordered, by_size]
        if not (choices := [each for each in (*(_cover(lacking, order) for order in orders), alone) if each]):
            return None
        cost, chosen = min(((self._cost(each), each) for each in choices), key=lambda each: each[0])
        # Small ones first: the last victim alone may take its queue below its share.
        chosen.sort(key=lambda each: (each[1], harms[each[0].key]))
        return cost, [pod for pod, _ in chosen]

    def take(self, pod: Pod) -> bool:
        """Evicts a spare pod, or else all of its job. If a plugin objects, nothing has changed."""
        job, statement = self._job_of(pod), self._preemptor.statement
        if self._snapshot.allocation_of(job.id).pods[pod.key].state is not SchedulingState.ACTIVE:
            return True
        if self._is_spare(job, pod):
            return self.evict(Victim(job, (pod,), is_gang=False))
        checkpoint = statement.checkpoint()
        for each in self._active(job):
            if self._is_spare(job, each) and not self.evict(Victim(job, (each,), is_gang=False)):
                break
        else:
            if self.evict(Victim(job, tuple(self._active(job)), is_gang=True)):
                return True
        statement.rollback(checkpoint)
        return False

    def take_named(self, pod: Pod) -> bool:
        """Like `take`, for a pod that an extender has named, whose job need not be a candidate."""
        job, preemptor = self._job_of(pod), self._preemptor
        is_leaving = self._snapshot.allocation_of(job.id).pods[pod.key].state is not SchedulingState.ACTIVE
        if is_leaving or (self._has(job) and self.take(pod)):
            return True
        # A job that started while the preemptor waited may have evicted it, and the two would take turns.
        is_earlier = job.running_since is not None and job.running_since < preemptor.job.short_since
        if preemptor.cause is Cause.MOVED or job.id == preemptor.job.id or not is_earlier:
            return False
        preemptor.extender_victims.add(job.id)
        if not (is_taken := self._is_open(job) and self.take(pod)):
            preemptor.extender_victims.discard(job.id)
        return is_taken

    def evict(self, victim: Victim) -> bool:
        if allowed := self._may_evict(victim):
            self._preemptor.statement.evict(victim)
        return allowed

    def _has(self, job: Job) -> bool:
        if job.id not in self._open:
            is_other = job.queue in self._saturation and job.id != self._preemptor.job.id
            self._open[job.id] = is_other and self._is_eligible(job) and self._is_open(job)
        return self._open[job.id]

    def _is_open(self, job: Job) -> bool:
        allocation = self._snapshot.allocation_of(job.id)
        if not allocation.active or allocation.nominated:
            return False
        if job.id in self._session.just_placed:
            self._preemptor.note(Reason("JustPlaced", "", Change(0), retry_at=self._session.now))
            return False
        pods = self._active(job)
        by_task = {pod.task: pod for pod in reversed(pods) if pod.protected_until <= self._session.now}
        if spares := [pod for pod in by_task.values() if self._is_spare(job, pod)]:
            return any(self._may_evict(Victim(job, (pod,), is_gang=False)) for pod in spares)
        return self._may_evict(Victim(job, tuple(pods), is_gang=True))

    def _may_evict(self, victim: Victim) -> bool:
        if objection := self._session.plugins.first(Plugin.post_filter, self._preemptor, victim):
            self._preemptor.note(objection)
        return objection is None

    def _cost(self, chosen: list[_Choice]) -> tuple[Any, ...]:
        worst = max(map(self._rank_of, chosen))
        return *worst[:3], self._harm(chosen), len({pod.job for pod, _ in chosen}), *worst[3:]

    def _harm(self, chosen: list[_Choice]) -> float:
        lost = {
            pod.job if is_gang else pod.key: self._snapshot.allocation_of(pod.job or "").allocated
            if is_gang
            else pod.request
            for pod, is_gang in chosen
        }
        return dominant_share(sum_of((each, 1) for each in lost.values()), self._session.total)

    def _rank_of(self, choice: _Choice) -> tuple[Any, ...]:
        return self.rank(self._job_of(choice[0]), choice[1])

    def _is_spare(self, job: Job, pod: Pod) -> bool:
        return self._snapshot.allocation_of(job.id).spare(job, job.task(pod.task)) > 0

    def _active(self, job: Job) -> list[Pod]:
        pods = self._snapshot.allocation_of(job.id).in_state(SchedulingState.ACTIVE)
        return sorted(pods, key=lambda pod: (-pod.replica, pod.task))

    def _job_of(self, pod: Pod) -> Job:
        return self._snapshot.jobs[pod.job or ""]


def _cover(lacking: Resources, ordered: list[_Choice]) -> list[_Choice] | None:
    """The first of these that free what is lacking, without any that a later one makes needless."""
    left, chosen = dict(lacking), []
    for choice in ordered:
        if any(left.get(name, 0) > 0 for name in choice[0].request):
            chosen.append(choice)
            add_to(left, choice[0].request, -1)
    if any(amount > 0 for amount in left.values()):
        return None
    for choice in chosen[::-1]:
        if all(left.get(name, 0) + choice[0].request.get(name, 0) <= 0 for name in lacking):
            chosen.remove(choice)
            add_to(left, choice[0].request)
    return chosen
