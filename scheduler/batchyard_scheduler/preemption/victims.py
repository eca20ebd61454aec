"""Ranks the candidates for eviction, and evicts those that no plugin protects."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from math import inf
from typing import Any, NamedTuple

from batchyard_scheduler.cache.free_space import FUTURE
from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.patience import affordable, seconds_lost, would_preempt
from batchyard_scheduler.framework.plugin import Plugin
from batchyard_scheduler.framework.preemptor import Preemptor
from batchyard_scheduler.framework.statement import Victim
from batchyard_scheduler.model.decisions import Cause
from batchyard_scheduler.model.devices import GPU
from batchyard_scheduler.model.job import OFTEN_EVICTED, Job, Pod, SchedulingState
from batchyard_scheduler.model.quantity import ONE_GPU, per_unit
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.resources import (
    Resources,
    add_to,
    dominant_resource,
    dominant_share,
    is_device,
    sum_of,
)
from batchyard_scheduler.preemption.shared_gpus import Choice, free_gpus, freed_by

_OUTSIZED = 4  # times the preemptor's size
_RESTART_SECONDS = 60  # what any eviction costs besides the run; it counts double for each earlier one
_LESS_LIKELY = 2  # the weight of work that is within its queue's fair share, or not its lowest priority


class Rank(NamedTuple):
    grade: tuple[Any, ...]  # any number of victims of a lower grade go before one of a higher
    work: float  # the part of the cluster that it holds, times the seconds that it would have to repeat
    tie: tuple[float, ...]


class Candidates:
    """The jobs that a preemptor may evict. Spare pods go first, then the gangs with least to lose."""

    def __init__(
        self, preemptor: Preemptor, queues: Iterable[str], is_eligible: Callable[[Job], bool]
    ) -> None:
        self._preemptor = preemptor
        self._session = session = preemptor.session
        self._snapshot = session.snapshot
        self.affordable = affordable(preemptor)
        # No run that is older than this can be affordable, if it has one of the preemptor's devices.
        devices = sum(
            amount / per_unit(name) for name, amount in preemptor.request.items() if is_device(name)
        )
        self._oldest = session.now - self.affordable * max(1, devices) * ONE_GPU / min(
            session.share_sizes, default=ONE_GPU
        )
        self._young: dict[str, list[Job]] = {}
        self._is_eligible = is_eligible
        self._ranks: dict[tuple[str, bool], Rank] = {}
        self._open: dict[str, bool] = {}
        statuses = {queue: preemptor.status_of(queue) for queue in queues}
        self._saturation = {queue: each.saturation(preemptor.contested) for queue, each in statuses.items()}
        self._within_deserved = {
            queue
            for queue, (share, held) in statuses.items()
            if share.entitles(held, preemptor.request, times=0)
        }
        self._outsized = _OUTSIZED * dominant_share(preemptor.request, session.total)

    def pods(self, is_useful: Callable[[Job, Pod], bool]) -> Iterator[Pod]:
        """Lazily yields the candidates' pods, likeliest victim first."""
        queues = sorted(self._saturation, key=lambda queue: (-self._saturation[queue], queue))
        elastic = (job for queue in queues for job in self._session.elastic_by_queue.get(queue, ()))
        by_queue = map(self._running_in, queues)
        for spares_only, jobs in ((True, elastic), (False, chain.from_iterable(zip_longest(*by_queue)))):
            for job in jobs:
                if job is None or not self._is_eligible(job) or not self._open.get(job.id, True):
                    continue
                for pod in self._active(job):
                    if (
                        is_useful(job, pod)
                        and (not spares_only or self._is_spare(job, pod))
                        and self._has(job)
                    ):
                        yield pod

    def may_suffice(self) -> bool:
        """A quick test of whether affordable victims hold enough of the preemptor's dominant resource."""
        session, request, rows = self._session, self._preemptor.request, self._snapshot.nodes.rows
        name = dominant_resource(request, session.total)
        if name not in rows or any(session.elastic_by_queue.get(queue) for queue in self._saturation):
            return True
        lacking = request[name] - sum(self._snapshot.idle(FUTURE)[rows[name]].tolist())
        runs = sorted(
            (
                session.now - (job.running_since or 0),
                self._snapshot.allocation_of(job.id).allocated.get(name, 0),
                job.id,
            )
            for queue in self._saturation
            for job in self._running_in(queue)
            if self._is_eligible(job)
        )
        # No plan loses less than the youngest pods would, if they could go without the rest of their gangs.
        left = (budget := self.affordable * request[name])
        for age, amount, job_id in runs:
            if lacking <= 0:
                break
            if age * amount > budget or age * min(amount, lacking) > left:
                self._preemptor.is_sparing = True
            elif self._has(self._snapshot.jobs[job_id]):
                left, lacking = left - age * min(amount, lacking), lacking - amount
        return lacking <= 0

    def rank(self, job: Job, is_gang: bool) -> Rank:
        """Returns a sort key: the lowest is evicted first."""
        if (job.id, is_gang) not in self._ranks:
            saturation = self._saturation.get(job.queue, 0)
            if is_gang:
                rank = self._gang_rank(job, saturation)
            else:
                rank = Rank((False, -saturation, job.priority), 0.0, job.expendability)
            self._ranks[job.id, is_gang] = rank
        return self._ranks[job.id, is_gang]

    def cost_of(self, victims: list[Victim]) -> tuple[Any, ...]:
        """Returns a sort key for a set of victims."""
        ranks = [self.rank(each.job, each.is_gang) for each in victims]
        size = dominant_share(sum_of((each.request, 1) for each in victims), self._session.total)
        return max((each.grade for each in ranks), default=()), sum(each.work for each in ranks), size

    def _running_in(self, queue: str) -> Sequence[Job]:
        running = self._session.running_by_queue.get(queue, ())
        if idle := self._snapshot.cluster_objects.idle_jobs:
            running = sorted(running, key=lambda job: (job.priority, job.id not in idle))
        if self.affordable == inf:
            return running
        if queue not in self._young:
            self._young[queue] = [job for job in running if (job.running_since or 0) >= self._oldest]
            old = (job for job in running if (job.running_since or 0) < self._oldest)
            self._preemptor.is_sparing |= any(map(self._is_eligible, old))
        return self._young[queue]

    def _gang_rank(self, job: Job, saturation: float) -> Rank:
        session, preemptor = self._session, self._preemptor
        size = dominant_share(self._snapshot.allocation_of(job.id).allocated, session.total)
        is_above_lowest = job.priority > session.running_by_queue.get(job.queue, (job,))[0].priority
        grade: tuple[Any, ...] = size > self._outsized, job.evictions >= OFTEN_EVICTED
        if job.queue == preemptor.job.queue:
            grade = True, True, job.priority, *grade
        else:
            grade = (
                True,
                False,
                job.queue in self._within_deserved,
                is_above_lowest and would_preempt(session, job),
                *grade,
            )
        since = session.now if job.running_since is None else job.running_since
        work = size * (session.now - since + (_RESTART_SECONDS << min(job.evictions, 8)))
        if job.id in self._snapshot.cluster_objects.idle_jobs:  # it goes first among those of its grade
            work = size
        weight: int = _LESS_LIKELY ** (is_above_lowest + (saturation <= 1))
        return Rank(grade, work * weight, (-saturation, *job.expendability))

    def in_order(self, pods: Iterable[Pod]) -> list[Choice]:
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
        wanted = cycle_state.shape.footprint.items()
        lacking = {name: amount - free[rows[name]] for name, amount in wanted if name in rows}
        there = self._snapshot.pods_on(cycle_state.nodes.nodes[column].name)
        ordered = self.in_order(pod for pod in there if pod.job not in barred)
        if not ordered:
            return None
        freed = {pod.key: freed_by(self._snapshot, pod) for pod, _ in ordered}
        first: list[Choice] | None = []
        if GPU in lacking and (
            cycle_state.shape.is_share or any(self._snapshot.devices.shared.get(column, ()))
        ):
            first = free_gpus(cycle_state, column, ordered, lacking.pop(GPU), self._cost)
        if first is None:
            return None
        for pod, _ in first:
            lacking = {name: amount - freed[pod.key].get(name, 0) for name, amount in lacking.items()}
        if all(amount <= 0 for amount in lacking.values()):  # with no `first`, a filter is in the way
            return self._cost(first or ordered[:1]), [pod for pod, _ in first]
        # Among victims of one rank, the newest may be a large gang where a small job would do.
        harms = {each[0].key: self._harm([each]) for each in ordered}
        ordered = [each for each in ordered if each not in first]
        by_size = sorted(ordered, key=lambda each: (self._rank_of(each).grade, harms[each[0].key]))
        alone = next(([each] for each in ordered if _suffices(freed[each[0].key], lacking)), None)
        covers = [
            _cover(lacking, order, freed)
            for order in ([ordered] if by_size == ordered else [ordered, by_size])
        ]
        if not (choices := [first + each for each in (*covers, alone) if each]):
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
            if (job.running_since or 0) < self._oldest and job.min_available >= len(
                self._snapshot.allocation_of(job.id).pods
            ):
                is_other = False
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
        if (
            self.affordable < inf
            and seconds_lost(self._session, [victim], self._preemptor.request) > self.affordable
        ):
            self._preemptor.is_sparing = True
            return False
        if objection := self._session.plugins.first(Plugin.post_filter, self._preemptor, victim):
            self._preemptor.note(objection)
        return objection is None

    def _cost(self, chosen: list[Choice]) -> tuple[Any, ...]:
        ranks = {(pod.job, is_gang): self._rank_of((pod, is_gang)) for pod, is_gang in chosen}.values()
        worst = max(ranks)
        return worst.grade, sum(each.work for each in ranks), self._harm(chosen), len(ranks), worst.tie

    def _harm(self, chosen: list[Choice]) -> float:
        lost = {
            pod.job if is_gang else pod.key: self._snapshot.allocation_of(pod.job or "").allocated
            if is_gang
            else pod.request
            for pod, is_gang in chosen
        }
        return dominant_share(sum_of((each, 1) for each in lost.values()), self._session.total)

    def _rank_of(self, choice: Choice) -> Rank:
        return self.rank(self._job_of(choice[0]), choice[1])

    def _is_spare(self, job: Job, pod: Pod) -> bool:
        return self._snapshot.allocation_of(job.id).spare(job, job.task(pod.task)) > 0

    def _active(self, job: Job) -> list[Pod]:
        pods = self._snapshot.allocation_of(job.id).in_state(SchedulingState.ACTIVE)
        return sorted(pods, key=lambda pod: (-pod.replica, pod.task))

    def _job_of(self, pod: Pod) -> Job:
        return self._snapshot.jobs[pod.job or ""]


def _suffices(freed: Resources, lacking: Resources) -> bool:
    return all(amount <= freed.get(name, 0) for name, amount in lacking.items())


def _cover(lacking: Resources, ordered: list[Choice], freed: dict[str, Resources]) -> list[Choice] | None:
    """The first of these that free what is lacking, without any that a later one makes needless."""
    left, chosen = dict(lacking), []
    short = {name for name, amount in left.items() if amount > 0}
    for choice in ordered:
        if not short.isdisjoint(freed[choice[0].key]):
            chosen.append(choice)
            add_to(left, freed[choice[0].key], -1)
            short = {name for name in short if left.get(name, 0) > 0}
    if short:
        return None
    for choice in chosen[::-1]:
        if all(left.get(name, 0) + freed[choice[0].key].get(name, 0) <= 0 for name in lacking):
            chosen.remove(choice)
            add_to(left, freed[choice[0].key])
    return chosen
