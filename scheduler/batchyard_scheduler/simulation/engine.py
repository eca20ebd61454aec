import heapq
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

from batchyard_scheduler.model.decisions import UNCHARGED, Batch, Cause, Decision, Eviction, Placement
from batchyard_scheduler.model.job import Job, Pod, SchedulingState
from batchyard_scheduler.model.quantity import is_gpu
from batchyard_scheduler.model.queue import ROOT
from batchyard_scheduler.model.reason import BUDGET_SPENT
from batchyard_scheduler.model.resources import Resources
from batchyard_scheduler.scheduler import Scheduler

_QUIET_SECONDS = 86_400  # with nothing but the scheduler's own timers left, a run ends after this long
_LONGEST_PERIOD = 32 * 86_400
_CYCLES_AT_ONE_TIME = 1000  # then a second passes, as one would in a real cluster


@dataclass(slots=True)
class Run:
    """A job, how it behaves, and what has become of it."""

    job: Job
    duration: float = math.inf
    stop_seconds: float = 0.0  # how long its pods take to stop when evicted
    phase: str = "Pending"
    message: str = "it has not been submitted yet"
    pods: dict[str, Pod] = field(default_factory=dict)
    started_at: float | None = None
    finished_at: float | None = None
    evictions: list[tuple[float, Eviction]] = field(default_factory=list)
    starts: int = 0
    placed_at: dict[str, float] = field(default_factory=dict)  # by pod
    after: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by job id: the phases that it awaits

    def pods_in(self, state: SchedulingState) -> list[Pod]:
        return [pod for pod in self.pods.values() if pod.state is state]


class Simulation:
    """A placed pod runs at once. A job ends `duration` after its gang started, and starts over if evicted."""

    def __init__(self, scheduler: Scheduler, now: float = 0.0) -> None:
        self.scheduler = scheduler
        self.cache = scheduler.cache
        self.began_at = self.now = now
        self.runs: dict[str, Run] = {}
        self.use: dict[str, dict[str, float]] = {}  # resource-seconds by queue; under ROOT, the capacity
        self.gpu_seconds = dict.fromkeys(("all", "held", "lost", "idle"), 0.0)
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._serial = count()
        self._last_event_at = now
        self._waiters: dict[str, list[Run]] = {}  # by the id of the job whose end they await

    def add(self, run: Run) -> Run:
        self.runs[run.job.id] = run
        self.at(run.job.submitted_at, partial(self._submit, run))
        return run

    def adopt(self, job: Job, pods: Iterable[Pod]) -> None:
        """Adds a job from a snapshot. It runs until its time limit, and its terminating pods stop at once."""
        run = self.runs[job.id] = Run(job, message="", pods={pod.key: pod for pod in pods})
        self.cache.set_job(job, run.pods.values())
        if run.pods_in(SchedulingState.ACTIVE) and self.cache.state.allocation_of(job.id).spare(job) >= 0:
            run.phase, run.started_at = "Running", job.running_since
            self._schedule_end(run)
        for pod in run.pods.values():
            if not pod.occupies_later:
                self.at(self.now, partial(self.remove_pod, run, pod.key))

    def at(self, time: float, action: Callable[[], None]) -> None:
        if math.isfinite(time):
            heapq.heappush(self._events, (max(time, self.now), next(self._serial), action))

    def run(self, until: float | None = None) -> None:
        """Runs up to and including `until`, or else until nothing changes any more."""
        self.advance(until)
        self.cache.waiting.start_afresh()  # so that every reason is as of now
        self._settle()

    def advance(self, until: float | None) -> None:
        self.cache.waiting.keeps_reasons_current = False  # nobody reads them on the way
        try:
            self._advance(until)
        finally:
            self.cache.waiting.keeps_reasons_current = True

    def _advance(self, until: float | None) -> None:
        while True:
            is_settled = self._settle()
            time = self.next_time() if is_settled else min(self.next_time(), self.now + 1)
            horizon = (
                self._last_known_time() + _QUIET_SECONDS if until is None and not self._events else math.inf
            )
            if time > min(horizon, math.inf if until is None else until) or math.isinf(time):
                break
            self._pass_time(time)
        if until is not None and until > self.now:
            self._pass_time(until)

    def next_time(self) -> float:
        """Of the next event, or at which the scheduler next wants a cycle."""
        times = [each[0] for each in self._events[:1]]
        if (wake := self.scheduler.next_wake()) is not None:
            times.append(wake if wake > self.now else self.now + 1)
        return min(times, default=math.inf)

    def _last_known_time(self) -> float:
        """A renewal counts once. A job that cannot start after it would not after the next one either."""
        times = [self._last_event_at, *(each.end for each in self.cache.calendar.reservations)]
        reasons = (
            each.reason
            for each in self.cache.waiting.equiv_classes.values()
            if self.cache.state.queues.budgets
        )
        renewals = (each.retry_at for each in reasons if each and each.code == BUDGET_SPENT and each.retry_at)
        return max([*times, *(each for each in renewals if each <= max(times) + _LONGEST_PERIOD)])

    def cycle(self) -> list[Batch]:
        batches = []
        for batch in self.scheduler.cycle(self.now):
            batches.append(batch)
            for decision in batch.decisions:
                self.apply(decision)
        return batches

    def reason(self, run: Run) -> str:
        equiv_class = self.cache.waiting.class_of(run.job.id)
        if run.phase != "Pending":
            return "" if run.phase in ("Running", "Completed") else run.message
        return equiv_class.reason.message if equiv_class and equiv_class.reason else run.message

    def apply(self, decision: Decision) -> None:
        for eviction in decision.evictions:
            self._evict(self.runs[eviction.job], eviction)
        for job, places in decision.nominations.items():
            run = self.runs[job]
            run.pods = {key: pod for key, pod in run.pods.items() if pod.occupies_now}
            run.job = replace(run.job, permit_until=decision.permit_until if job == decision.job else None)
            self._add_pods(run, places, SchedulingState.NOMINATED)
        self._add_pods(self.runs[decision.job], decision.placements, SchedulingState.ACTIVE)
        for job in sorted(decision.jobs):
            self._update(self.runs[job])

    def remove_pod(self, run: Run, key: str) -> None:
        if pod := run.pods.pop(key, None):
            placed_at = run.placed_at.pop(key, self.began_at)
            if pod.state in (SchedulingState.EVICTED, SchedulingState.STUCK):
                self.gpu_seconds["lost"] += _gpus(pod.request) * (self.now - placed_at)
            self._update(run)

    def finish(self, run: Run, phase: str = "Completed", message: str = "") -> None:
        run.phase, run.message, run.finished_at, run.pods = phase, message, self.now, {}
        self.cache.remove_job(run.job.id)
        for waiter in self._waiters.pop(run.job.id, ()):
            self.at(self.now, partial(self._follow_dependencies, waiter))

    def _settle(self) -> bool:
        for _ in range(_CYCLES_AT_ONE_TIME):
            while self._events and self._events[0][0] <= self.now:
                self._last_event_at = self.now
                heapq.heappop(self._events)[2]()
            self.cycle()
            if not self.scheduler.has_work_left and not (self._events and self._events[0][0] <= self.now):
                return True
        return False

    def _pass_time(self, until: float) -> None:
        state = self.cache.state
        rates: dict[str, Resources] = {
            queue.name: state.queue_usage.held(queue.name) for queue in state.queues.top_down
        }
        for queue, amounts in (rates | {ROOT: self.scheduler.shares()[ROOT].fair}).items():
            use = self.use.setdefault(queue, {})
            for name, amount in amounts.items():
                use[name] = use.get(name, 0) + amount * (until - self.now)
        total, held = _gpus(self.scheduler.shares()[ROOT].fair), _gpus(state.queue_usage.held(ROOT))
        idle = min(total - held, sum(map(_gpus, self.cache.waiting.demand.values())))
        for name, gpus in (("all", total), ("held", held), ("idle", idle)):
            self.gpu_seconds[name] += gpus * (until - self.now)
        self.now = until

    def _submit(self, run: Run) -> None:
        job, tree = run.job, self.cache.state.queues
        for queue in tree.path(job.queue):
            for user, limit in ((None, queue.max_waiting_jobs), (job.user, queue.max_waiting_jobs_per_user)):
                if limit is not None and self._waiting_in(queue.name, user) >= limit:
                    self.finish(
                        run, "Failed", f"it was refused: queue {queue.name} limits waiting jobs to {limit}"
                    )
                    return
        for key in run.after:
            self._waiters.setdefault(key, []).append(run)
        self._follow_dependencies(run)

    def _follow_dependencies(self, run: Run) -> None:
        """Queues the job once it awaits no other, and ends it if it never can run."""
        if run.finished_at is not None or run.job.id in self.cache.state.jobs:
            return
        others = [self.runs[key] for key in run.after]
        ended = (each for each in others if each.finished_at is not None)
        if unmet := next((each for each in ended if each.phase not in run.after[each.job.id]), None):
            self.finish(run, "Terminated", f"it can never run: job {unmet.job.name} is {unmet.phase}")
        elif awaited := [each.job.name for each in others if each.finished_at is None]:
            run.message = f"it waits for job {', '.join(awaited)}"
        else:
            if run.after:
                run.job = replace(run.job, waiting_since=self.now, submitted_at=self.now)
            run.message = ""
            self._update(run)

    def _waiting_in(self, queue: str, user: str | None) -> int:
        tree = self.cache.state.queues
        return sum(
            self.runs[job].phase == "Pending"
            for equiv_class in self.cache.waiting.equiv_classes.values()
            if user in (None, equiv_class.user) and tree.is_within(equiv_class.queue, queue)
            for job in equiv_class.jobs
        )

    def _add_pods(self, run: Run, places: Iterable[Placement], state: SchedulingState) -> None:
        taken = {(pod.task, pod.replica) for pod in run.pods_in(SchedulingState.ACTIVE)}
        replicas = {task.name: count() for task in run.job.tasks}
        for task, node, request, devices in places:
            replica = next(each for each in replicas[task] if (task, each) not in taken)
            key = f"{run.job.name}-{task}-{replica}-{next(self._serial)}"
            run.pods[key] = Pod(key, node, request, run.job.id, task, state, replica, devices=devices)
            run.placed_at[key] = self.now

    def _evict(self, run: Run, eviction: Eviction) -> None:
        run.evictions.append((self.now, eviction))
        if eviction.cause is not Cause.STALE_GANG and len(eviction.pods) == len(
            run.pods_in(SchedulingState.ACTIVE)
        ):
            run.job = replace(run.job, evictions=run.job.evictions + 1)
        patience = run.job.grace_seconds + self.scheduler.config.stuck_pod_seconds
        for key in eviction.pods:
            if eviction.cause in UNCHARGED:
                since = run.placed_at.get(key, run.job.running_since or self.began_at)
                self.scheduler.spending.refund(
                    self.cache.state.queues, run.job, run.pods[key].request, since, self.now
                )
            run.pods[key] = run.pods[key]._replace(state=SchedulingState.EVICTED)
            self.at(self.now + run.stop_seconds, partial(self.remove_pod, run, key))
            if run.stop_seconds > patience:
                self.at(self.now + patience, partial(self._flag_stuck, run, key))

    def _flag_stuck(self, run: Run, key: str) -> None:
        if key in run.pods:
            run.pods[key] = run.pods[key]._replace(state=SchedulingState.STUCK, stuck_since=self.now)
            self._update(run)

    def _update(self, run: Run) -> None:
        self.cache.set_job(run.job, run.pods.values())
        allocation, job = self.cache.state.allocation_of(run.job.id), run.job
        is_whole = bool(allocation.active) and allocation.spare(job) >= 0
        if not is_whole and run.phase == "Running":
            run.phase, job = "Pending", replace(job, waiting_since=self.now)
        if not allocation.active:
            job = replace(job, running_since=None)
        starts = is_whole and job.running_since is None
        if is_whole:
            run.phase = "Running"
        if starts:
            job = replace(job, running_since=self.now)
            run.started_at = self.now if run.started_at is None else run.started_at
        if job != run.job:
            run.job = job
            self.cache.set_job(job, run.pods.values())
        if starts:
            self._schedule_end(run)

    def _schedule_end(self, run: Run) -> None:
        run.starts += 1
        start, since, limit = run.starts, run.job.running_since or 0.0, run.job.time_limit
        overruns = limit is not None and limit < run.duration

        def end() -> None:
            if run.starts == start and run.job.running_since is not None and run.finished_at is None:
                self.finish(
                    run, *(("Failed", f"it reached its time limit of {limit:g} s") if overruns else ())
                )

        self.at(since + min(run.duration, math.inf if limit is None else limit), end)


def _gpus(amounts: Resources) -> int:
    return sum([amount for name, amount in amounts.items() if is_gpu(name)])
