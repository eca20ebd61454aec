from collections.abc import Iterator, Sequence
from typing import Any

from batchyard_scheduler.actions import BY_NAME
from batchyard_scheduler.actions.stale_gangs import stale_at
from batchyard_scheduler.autoscaling.scale_ups import ScaleUps
from batchyard_scheduler.cache.live import Cache
from batchyard_scheduler.config import Config
from batchyard_scheduler.extenders.questions import AskExtender, recorded
from batchyard_scheduler.fairness.shares import Shares, work_out_shares
from batchyard_scheduler.fairness.usage import UsageHistory
from batchyard_scheduler.framework.hold import Hold
from batchyard_scheduler.framework.kept_room import KeptRoom
from batchyard_scheduler.framework.plugin import Plugin, Plugins
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.timing import UNWATCHED, TimedPlugins
from batchyard_scheduler.model.autoscaling import Autoscaling
from batchyard_scheduler.model.decisions import Batch
from batchyard_scheduler.model.queue import ROOT
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.resources import sum_of
from batchyard_scheduler.plugins import load_plugins
from batchyard_scheduler.plugins.new_nodes import NewNodes
from batchyard_scheduler.queueing.queue import SchedulingQueue

BATCH_WORK = 200
_TIMED_EVERY = 10  # plugins are timed in one cycle out of this many


class Scheduler:
    def __init__(self, config: Config | None = None, plugins: Sequence[Plugin] | None = None) -> None:
        self.config = config or Config()
        self.plugins = Plugins(load_plugins(self.config) if plugins is None else plugins)
        self._autoscaled_plugins = Plugins([*self.plugins.all, NewNodes()])
        extenders = self.config.extenders
        # An extender sees a whole pod, so it may tell any two jobs apart.
        share_classes = all(each.judges_by_shape for each in self.plugins.all) and not any(
            each.filter_verb or each.preempt_verb for each in extenders
        )
        uncounted = frozenset(name for each in extenders for name in each.ignored_resources)
        self.cache = Cache(SchedulingQueue(share_classes), uncounted)
        self.ask_extender: AskExtender = recorded({})
        self.cache.state.model_label = self.config.gpu_model_label
        self.usage = UsageHistory()
        self.held_for: str | None = None  # the starving job for which space is held
        self.scale_ups: ScaleUps | None = None  # while an autoscaler can grow the cluster
        self.has_work_left = False
        self.stopwatch = UNWATCHED
        self._sessions = 0
        self._shares: Shares = {}
        self._shares_follow_from: Any = None

    @property
    def autoscaling(self) -> Autoscaling | None:
        return self.scale_ups.state if self.scale_ups else None

    def set_autoscaling(self, state: Autoscaling | None) -> None:
        """Turns autoscaling on, or with None off."""
        if self.scale_ups:
            self.scale_ups.close()
        self.scale_ups = ScaleUps(state, self.cache) if state else None
        self.cache.waiting.start_afresh()

    def cycle(self, now: float) -> Iterator[Batch]:
        """Runs one scheduling cycle, and yields its decisions in batches.

        Store each batch and update the cache before taking the next.
        """
        waiting = self.cache.waiting
        if self.config.usage_half_life_seconds:
            self.usage.advance(now, self.config.usage_half_life_seconds)
        if self.held_for and not waiting.class_of(self.held_for):
            self._hold_for(None)
        self.cache.split_classes()
        self.shares()
        if self.scale_ups:
            self.scale_ups.catch_up(now)
        waiting.wake(now)
        self.has_work_left = False
        if waiting.active or any(at <= now for at in self._stale_times()):
            began = self.stopwatch.read()
            yield from self._run_session(now)
            self.stopwatch.note("cycle", began)
        if self.scale_ups and self.scale_ups.is_due(now):
            yield from self._plan_scale_ups(self.scale_ups, now)
        if self.config.usage_half_life_seconds:
            state = self.cache.state
            rates = {queue.name: dict(state.queue_usage.held(queue.name)) for queue in state.queues.top_down}
            self.usage.rates = rates | {ROOT: dict(state.total())}
        for diagnoses in waiting.report():
            yield Batch(diagnoses=diagnoses)

    def next_wake(self) -> float | None:
        """Returns the next time at which a decision may change without any event."""
        times = [self.cache.waiting.next_timer(), *self._stale_times()]
        if self.scale_ups:
            times.append(self.scale_ups.next_wake())
        if self.config.usage_half_life_seconds and self.cache.waiting.equiv_classes:
            times.append(self.usage.next_step_at)
        return min((each for each in times if each is not None), default=None)

    def shares(self) -> Shares:
        """Returns the queues' current shares, and retries the jobs that a change in them may help."""
        state, pending = self.cache.state, self.cache.waiting.demand
        if self._shares_follow_from != (inputs := (self.cache.version, pending, self.usage.parts)):
            demand = {
                queue.name: sum_of(
                    [(state.queue_usage.allocated(queue.name), 1), (pending.get(queue.name, {}), 1)]
                )
                for queue in state.queues.top_down
            }
            before = self._shares
            self._shares = work_out_shares(
                state.queues, state.total(), demand, self.usage.parts, self.config.usage_weight
            )
            self._review_after_shares(before)
            self._shares_follow_from = (
                inputs[0],
                {name: dict(each) for name, each in pending.items()},
                inputs[2],
            )
        return self._shares

    def _review_after_shares(self, before: Shares) -> None:
        """A larger share helps only that queue's jobs, but a smaller one may let anybody reclaim."""
        changed = {
            name
            for name, each in self._shares.items()
            if name not in before or before[name].fair != each.fair
        }
        has_shrunk = any(
            amount > self._shares[name].fair.get(resource, 0)
            for name in changed & before.keys()
            for resource, amount in before[name].fair.items()
        )
        tree = self.cache.state.queues
        touched = {
            each.name
            for each in tree.top_down
            if any(above.name in changed for above in tree.path(each.name))
        }
        if changed:
            is_general = has_shrunk or ROOT in changed
            self.cache.waiting.review(
                Change.SHARES, lambda equiv_class: is_general or equiv_class.queue in touched
            )

    def open_session(self, now: float) -> Session:
        session = Session(self.cache.state.fork(), self.plugins, self.config, self.shares(), now)
        session.running = self.cache.running
        session.capacity_version = self.cache.capacity_version
        session.ask_extender = self.ask_extender
        if self.scale_ups:
            session.is_autoscaled, session.plugins = True, self._autoscaled_plugins
            if self.scale_ups.state.new_nodes:
                trial = Session(self.cache.state.fork(), self.plugins, self.config, session.shares, now)
                session.kept_room = KeptRoom(trial, self.scale_ups.state, self.cache.waiting)
        return session

    def _plan_scale_ups(self, scale_ups: ScaleUps, now: float) -> Iterator[Batch]:
        session, waiting = self.open_session(now), self.cache.waiting
        self.resume_hold(session, activate=False)
        if scale_ups.plan(session):  # so that no reason is reported that the plan has outdated
            waiting.wake(now)
            yield from self._run_session(now)

    def _run_session(self, now: float) -> Iterator[Batch]:
        session, waiting = self.open_session(now), self.cache.waiting
        session.stopwatch, self._sessions = self.stopwatch, self._sessions + 1
        if self.stopwatch is not UNWATCHED and self._sessions % _TIMED_EVERY == 1:
            session.plugins = TimedPlugins(session.plugins, self.stopwatch.read)
        self.resume_hold(session)
        session.plugins.tell(Plugin.open_session, session)
        try:
            for name in self.config.actions:
                if session.budget > 0 and (name in ("allocate", "stale-gangs") or session.refusals):
                    yield from self._run_action(session, name)
        finally:
            session.plugins.tell(Plugin.close_session, session)
        if isinstance(session.plugins, TimedPlugins):
            for labels, seconds in session.plugins.seconds.items():
                self.stopwatch.observe("plugin", labels, seconds)
        self._hold_for(session.hold.job.id if session.hold else None)
        for job_id, reason in session.faults.items():
            if job := self.cache.state.jobs.get(job_id):
                waiting.back_off(job, self.cache.state.allocation_of(job_id), reason, now)
        for job_id, reason in session.refusals.items():
            # A job that a later action might have helped has not had its whole turn.
            if session.budget > 0 or not reason.eviction_helps:
                waiting.mark_unschedulable(job_id, self._explained(job_id, reason))
        has_worked = session.budget < self.config.cycle_budget
        self.has_work_left = waiting.has_jobs_to_retry or (has_worked and bool(waiting.equiv_classes))

    def _run_action(self, session: Session, name: str) -> Iterator[Batch]:
        batch_ends_at, began = session.budget - BATCH_WORK, self.stopwatch.read()
        for _ in BY_NAME[name](session, self.cache):
            if session.budget <= 0:
                break
            if session.budget <= batch_ends_at:
                batch_ends_at = session.budget - BATCH_WORK
                began -= self.stopwatch.read()  # storing is not the action's time
                yield from _drain(session)
                began += self.stopwatch.read()
        self.stopwatch.note("action", began, name)
        yield from _drain(session)
        if name == "allocate" and session.refusals:
            # Only jobs that lack room count as demand, so the new reasons may change the shares.
            for job_id, reason in session.refusals.items():
                self.cache.waiting.diagnose(job_id, self._explained(job_id, reason))
            session.shares = self.shares()
            if session.hold and not session.hold.is_within_share():
                session.hold = None

    def _explained(self, job_id: str, reason: Reason) -> Reason:
        return self.scale_ups.explain(job_id, reason) if self.scale_ups else reason

    def resume_hold(self, session: Session, activate: bool = True) -> None:
        if self.held_for and (equiv_class := self.cache.waiting.class_of(self.held_for)):
            job = equiv_class.jobs[self.held_for]
            with session.guarding(job):
                if (pod_set := session.next_pod_set(job)) and not pod_set.is_spare:
                    session.hold = Hold(session, job, pod_set)
                    if activate:
                        self.cache.waiting.activate(equiv_class)

    def _hold_for(self, job_id: str | None) -> None:
        if self.held_for not in (None, job_id):
            self.cache.waiting.notice(Change.FREED)
        self.held_for = job_id

    def _stale_times(self) -> list[float]:
        gangs = self.cache.broken_gangs.values() if "stale-gangs" in self.config.actions else ()
        return [stale_at(self.cache.state, self.config, job) for job in gangs]


def _drain(session: Session) -> Iterator[Batch]:
    if decisions := tuple(session.decisions):
        session.decisions.clear()
        yield Batch(decisions)
