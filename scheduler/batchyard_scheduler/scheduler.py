from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from math import inf
from typing import Any

from batchyard_scheduler.actions.allocate import Allocation
from batchyard_scheduler.actions.clearing import clear, in_the_way
from batchyard_scheduler.actions.evicting import evict_for
from batchyard_scheduler.actions.means import EVICTING
from batchyard_scheduler.actions.screen import Screen
from batchyard_scheduler.actions.stale_gangs import evict_stale_gangs, stale_at
from batchyard_scheduler.autoscaling.scale_ups import ScaleUps
from batchyard_scheduler.cache.live import Cache
from batchyard_scheduler.config import Config
from batchyard_scheduler.extenders.questions import AskExtender, recorded
from batchyard_scheduler.fairness.fleet import Fleet
from batchyard_scheduler.fairness.reserved import shares_beside
from batchyard_scheduler.fairness.shares import Share, Shares
from batchyard_scheduler.fairness.spending import Key, Spending, keys_for
from batchyard_scheduler.fairness.usage import UsageHistory
from batchyard_scheduler.framework.hold import Hold
from batchyard_scheduler.framework.kept_room import KeptRoom
from batchyard_scheduler.framework.patience import Turnover
from batchyard_scheduler.framework.plugin import Plugin, Plugins
from batchyard_scheduler.framework.room_terms import RoomTerms
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.framework.timing import UNWATCHED, TimedPlugins
from batchyard_scheduler.model.autoscaling import Autoscaling
from batchyard_scheduler.model.decisions import Batch
from batchyard_scheduler.model.queue import ROOT
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.model.reservation import MARGIN_SECONDS
from batchyard_scheduler.model.resources import add_to
from batchyard_scheduler.plugins import load_plugins
from batchyard_scheduler.plugins.budgets import Budgets
from batchyard_scheduler.plugins.new_nodes import NewNodes
from batchyard_scheduler.plugins.reservations import Reservations, ReservedFirst
from batchyard_scheduler.queueing.queue import SchedulingQueue

BATCH_WORK = 200
_THOROUGH_SECONDS = 120  # on a busy cluster, between two thorough screens
_REASONS_RENEWED = 20  # in a cycle, of jobs that freed room has not helped
_TIMED_EVERY = 10  # plugins are timed in one cycle out of this many


class Scheduler:
    def __init__(self, config: Config | None = None, plugins: Sequence[Plugin] | None = None) -> None:
        self.config = config or Config()
        self.plugins = Plugins(load_plugins(self.config) if plugins is None else plugins)
        self._plugins_in_use: dict[tuple[bool, ...], Plugins] = {}
        extenders = self.config.extenders
        # An extender sees a whole pod, so it may tell any two jobs apart.
        share_classes = all(each.judges_by_shape for each in self.plugins.all) and not any(
            each.filter_verb or each.preempt_verb for each in extenders
        )
        uncounted = frozenset(name for each in extenders for name in each.ignored_resources)
        self.cache = Cache(SchedulingQueue(share_classes), uncounted)
        self.ask_extender: AskExtender = recorded({})
        self.cache.state.model_label = self.config.gpu_model_label
        self.cache.state.queues_share_gpus = self.config.queues_share_gpus
        self.usage = UsageHistory()
        self.spending = Spending()
        self.held_for: tuple[str, ...] = ()  # the starving jobs for which space is held
        self.last_turns: dict[str, float] = {}  # by queue: when its last overdue gang got its turn
        self.turnover = Turnover()
        self.scale_ups: ScaleUps | None = None  # while an autoscaler can grow the cluster
        self.has_work_left = False
        self.stopwatch = UNWATCHED
        self._sessions = 0
        self._thorough_at = -inf
        self._rates_as_of = self._cleared_as_of = -1  # versions of the cache
        self._clearing_at = inf
        self._divided: Any = None
        self.fleet: Fleet | None = None  # as of the last `shares`, unless all work can use all nodes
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
        self._hold_for(tuple(filter(waiting.class_of, self.held_for)))
        self.turnover, self.cache.running.has_ended = self.turnover_at(now), False
        self.cache.split_classes()
        self.catch_up(now)
        yield from self._clear_rooms(now)
        self.shares()
        if self.scale_ups:
            self.scale_ups.catch_up(now)
        waiting.wake(now, is_busy=now < self.turnover.busy_until)
        self.has_work_left = False
        if waiting.active or waiting.is_recheck_due or any(at <= now for at in self._stale_times()):
            began = self.stopwatch.read()
            yield from self._run_session(now)
            self.stopwatch.note("cycle", began)
        if self.scale_ups and self.scale_ups.is_due(now):
            yield from self._plan_scale_ups(self.scale_ups, now)
        if self.config.usage_half_life_seconds:
            state = self.cache.state
            rates = {queue.name: dict(state.queue_usage.held(queue.name)) for queue in state.queues.top_down}
            self.usage.rates = rates | {ROOT: dict(state.total())}
        yield from self._clear_rooms(now)  # a job that has just begun may need longer notice than any other
        self._note_spending_rates()
        for diagnoses in waiting.report():
            yield Batch(diagnoses=diagnoses)

    def prepare(self, now: float) -> None:
        """Does ahead of time what the first cycle would begin with. It decides nothing."""
        session = Session(self.cache.state, self.plugins, self.config, self.shares(), now)
        for each in self.cache.waiting.equiv_classes.values():
            each.in_order(session.job_key)

    def catch_up(self, now: float) -> None:
        """Brings the rooms and the budgets up to this time."""
        self.cache.update_rooms(now)
        tree = self.cache.state.queues
        if (
            tree.budgets or self.spending.accounts or self.spending.allows_idle_use
        ) and self.spending.advance(tree, now):
            self.cache.waiting.notice(Change.QUEUES)

    def turnover_at(self, now: float) -> Turnover:
        return self.turnover.with_end(now) if self.cache.running.has_ended else self.turnover

    def next_wake(self) -> float | None:
        """Returns the next time at which a decision may change without any event."""
        times = [self.cache.waiting.next_timer(), *self._stale_times()]
        if self.scale_ups:
            times.append(self.scale_ups.next_wake())
        if self.config.usage_half_life_seconds and self.cache.waiting.equiv_classes:
            times.append(self.usage.next_step_at)
        if self.cache.calendar.rooms:
            times += [self.cache.calendar.next_boundary, self._clearing_at]
        if self.cache.state.queues.budgets and self.cache.waiting.equiv_classes:
            times.append(self.spending.next_change(self.cache.state.queues))
        return min((each for each in times if each is not None and each < inf), default=None)

    def shares(self) -> Shares:
        """Returns the queues' current shares, and retries the jobs that a change in them may help."""
        state, waiting = self.cache.state, self.cache.waiting
        inputs = self.cache.version, waiting.demand_version, self.usage.parts
        if self._shares_follow_from != inputs:
            demand = {
                queue.name: dict(state.queue_usage.allocated(queue.name)) for queue in state.queues.top_down
            }
            for (queue, _), amounts in waiting.demand.items():
                add_to(demand.setdefault(queue, {}), amounts)
            self.fleet = self.cache.fleet()
            set_aside = self.cache.calendar.set_aside(state)
            divided = set_aside, state.queues, state.total(), demand, self.usage.parts
            terms = (
                self.fleet,
                bool(self.cache.share_sizes or state.nodes.mig_parts or state.devices.catalogue.other_gpus),
            )
            if self._divided != (divided, terms):  # a job that starts changes no demand
                before, self._divided = self._shares, (divided, terms)
                self._shares = shares_beside(*divided, self.config.usage_weight, *terms)
                self._review_after_shares(before)
            self._shares_follow_from = inputs
        return self._shares

    def _review_after_shares(self, before: Shares) -> None:
        """A larger share helps only that queue's jobs, but a smaller one may let anybody reclaim."""
        changed = {
            name
            for name, each in self._shares.items()
            if name not in before or _division_of(before[name]) != _division_of(each)
        }
        has_shrunk = self.fleet is not None or any(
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
        self.cache.update_rooms(now)
        shares, calendar = self.shares(), self.cache.calendar
        session = Session(self.cache.state.fork(), self._plugins_needed(), self.config, shares, now)
        session.spending = self.spending
        if calendar.rooms:
            session.rooms, session.set_aside = (
                RoomTerms(calendar, session.snapshot, now),
                calendar.set_aside(session.snapshot),
            )
        session.fleet, session.last_turns = self.fleet, self.last_turns
        session.running, session.past_usage = self.cache.running, self.usage.parts
        if self.config.eviction_patience_seconds and now < self.turnover.busy_until:
            session.is_busy, session.busy_until = True, self.turnover.busy_until
        session.capacity_version = self.cache.capacity_version
        session.ask_extender, session.share_sizes = self.ask_extender, dict(self.cache.share_sizes)
        if self.scale_ups:
            session.is_autoscaled = True
            if self.scale_ups.state.new_nodes:
                trial = Session(self.cache.state.fork(), self.plugins, self.config, session.shares, now)
                session.kept_room = KeptRoom(trial, self.scale_ups.state, self.cache.waiting)
        return session

    def _plugins_needed(self) -> Plugins:
        """Those for reservations and budgets would cost a little at every turn, even where there are none."""
        calendar = self.cache.calendar
        needs: dict[type, object] = {
            Reservations: calendar.rooms,
            ReservedFirst: calendar.active,
            Budgets: self.cache.state.queues.budgets,
        }
        if (key := tuple(map(bool, (*needs.values(), self.scale_ups)))) not in self._plugins_in_use:
            needed = [each for each in self.plugins.all if needs.get(type(each), True)]
            self._plugins_in_use[key] = Plugins([*needed, NewNodes()] if self.scale_ups else needed)
        return self._plugins_in_use[key]

    def _clear_rooms(self, now: float) -> Iterator[Batch]:
        if not self.cache.calendar.rooms or (
            self._cleared_as_of == self.cache.version and now < self._clearing_at
        ):
            return
        calendar, notice = self.cache.calendar, self.cache.running.longest_grace() + MARGIN_SECONDS
        times = [each.reservation.start - notice for each in calendar.rooms if not each.is_clear]
        due = [at for at in times if at > now]
        if len(due) < len(times):
            session = self.open_session(now)
            near = [
                each
                for each in calendar.rooms
                if each.queues and now < each.reservation.start <= now + notice
            ]
            if afresh := {
                each.reservation.name
                for each in near
                if any(at <= now for at, _ in in_the_way(session, each))
            }:
                self.cache.update_rooms(now, afresh)
                session = self.open_session(now)
            due += [
                clear(session, each)
                for each in calendar.rooms
                if not each.is_clear and each.reservation.start <= now + notice
            ]
            due += [now + 1] * bool(session.decisions)  # in case they cannot be stored
            yield from _drain(session)
        self._cleared_as_of, self._clearing_at = self.cache.version, min(due, default=inf)

    def _note_spending_rates(self) -> None:
        state = self.cache.state
        if (state.queues.budgets or self.spending.rates) and self._rates_as_of != self.cache.version:
            rates = Counter[Key]()
            for (queue, user), held in state.queue_usage.by_user():
                for _, key in keys_for(state.queues, queue, user, held):
                    rates[key] += held[key[2]]
            self.spending.rates, self._rates_as_of = rates, self.cache.version

    def _plan_scale_ups(self, scale_ups: ScaleUps, now: float) -> Iterator[Batch]:
        session, waiting = self.open_session(now), self.cache.waiting
        self.resume_holds(session)
        if scale_ups.plan(session):  # so that no reason is reported that the plan has outdated
            waiting.wake(now)
            yield from self._run_session(now)

    def _run_session(self, now: float) -> Iterator[Batch]:
        session, waiting = self.open_session(now), self.cache.waiting
        session.stopwatch, self._sessions = self.stopwatch, self._sessions + 1
        if self.stopwatch is not UNWATCHED and self._sessions % _TIMED_EVERY == 1:
            session.plugins = TimedPlugins(session.plugins, self.stopwatch.read)
        self.resume_holds(session)
        screen = self._wake_screened(session)
        session.plugins.tell(Plugin.open_session, session)
        try:
            for name, steps in self._actions(session, screen):
                if session.budget > 0 and (waiting.active or name == "stale-gangs"):
                    yield from self._run_action(session, name, steps)
        finally:
            session.plugins.tell(Plugin.close_session, session)
        if isinstance(session.plugins, TimedPlugins):
            for labels, seconds in session.plugins.seconds.items():
                self.stopwatch.observe("plugin", labels, seconds)
        self._hold_for(tuple(hold.job.id for hold in session.holds))
        for job_id, reason in session.faults.items():
            if job := self.cache.state.jobs.get(job_id):
                waiting.back_off(job, self.cache.state.allocation_of(job_id), reason, now)
        for job_id, reason in session.refusals.items():
            # A job that a later action might have helped has not had its whole turn.
            if session.budget > 0 or not reason.eviction_helps:
                waiting.mark_unschedulable(job_id, self._explained(job_id, reason))
        self._review_after_borrowing(session)
        has_worked = session.budget < self.config.cycle_budget
        self.has_work_left = waiting.has_jobs_to_retry or (has_worked and bool(waiting.equiv_classes))

    def _review_after_borrowing(self, session: Session) -> None:
        """A queue that has gone above its share may be reclaimed from. If it is busy, jobs look anyway."""
        if session.is_busy or not self.cache.waiting.equiv_classes:
            return
        queues = {session.snapshot.jobs[each].queue for each in session.just_placed}
        if borrowers := {
            each for each in queues if session.queue_status(each).above_allowance(session.total)
        }:
            self.cache.waiting.review(Change.SHARES, lambda equiv_class: borrowers != {equiv_class.queue})

    def _wake_screened(self, session: Session) -> Screen:
        """Activates the classes that may now get room, and a few others to renew their reasons."""
        waiting = self.cache.waiting
        is_recheck = waiting.take_recheck()
        if is_thorough := is_recheck and (session.now >= self._thorough_at or not session.is_busy):
            self._thorough_at = session.now + _THOROUGH_SECONDS
        screen = Screen(session, is_thorough)
        if is_recheck:
            test = screen.may_help if is_thorough or waiting.is_room_freed else screen.may_evict
            waiting.is_room_freed = False
            renewed = _REASONS_RENEWED if waiting.keeps_reasons_current else 0
            for equiv_class in list(islice(waiting.lacking_room.values(), renewed)):
                waiting.activate(equiv_class)
            screen.wake(waiting, test)
        if waiting.active:
            for hold in session.holds:
                own = waiting.class_of(hold.job.id)
                if own and own.key not in waiting.active and not hold.is_overdue:
                    waiting.activate(own, is_recheck=not waiting.keeps_reasons_current)
        return screen

    def _actions(self, session: Session, screen: Screen) -> Iterator[tuple[str, Iterator[None]]]:
        """The actions that evict run as one, where the first of them is configured."""
        names = list(dict.fromkeys("evict" if each in EVICTING else each for each in self.config.actions))
        allocation = Allocation(session, self.cache, screen)
        for position, name in enumerate(names):
            if name == "allocate":
                yield name, allocation.first_round(may_put_off="evict" in names[position:])
            elif name == "stale-gangs":
                yield name, evict_stale_gangs(session, self.cache)
            elif session.refusals or allocation.put_off:
                tried = dict.fromkeys(each.id for each in allocation.claimants) if allocation.put_off else {}
                if allocation.put_off:
                    yield name, evict_for(session, self.cache, screen, tried)
                    yield "allocate", allocation.second_round()
                yield (
                    name,
                    evict_for(
                        session, self.cache, screen, [each for each in session.refusals if each not in tried]
                    ),
                )

    def _run_action(self, session: Session, name: str, steps: Iterator[None]) -> Iterator[Batch]:
        batch_ends_at, began = session.budget - BATCH_WORK, self.stopwatch.read()
        for _ in steps:
            if session.budget <= 0:
                break
            if session.budget <= batch_ends_at and session.budget <= batch_ends_at - _largest_job(session):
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
            session.shares, session.fleet, session.changes_since_shares = self.shares(), self.fleet, []
            if session.snapshot.classes is not self.cache.state.classes:
                session.snapshot.set_classes(self.cache.state.classes)
                session.emptied.snapshot.set_classes(self.cache.state.classes)
            session.holds = [hold for hold in session.holds if hold.is_warranted()]

    def _explained(self, job_id: str, reason: Reason) -> Reason:
        return self.scale_ups.explain(job_id, reason) if self.scale_ups else reason

    def resume_holds(self, session: Session) -> None:
        for job_id in self.held_for:
            if equiv_class := self.cache.waiting.class_of(job_id):
                with session.guarding(job := equiv_class.jobs[job_id]):
                    if (pod_set := session.next_pod_set(job)) and not pod_set.is_spare:
                        need = equiv_class.need
                        usable = need.nodes if need and need.version == session.version_for(job) else None
                        session.holds.append(Hold(session, job, pod_set, usable))

    def _hold_for(self, job_ids: tuple[str, ...]) -> None:
        if not set(self.held_for) <= set(job_ids):
            self.cache.waiting.notice(Change.FREED)
        self.held_for = job_ids

    def _stale_times(self) -> list[float]:
        gangs = self.cache.broken_gangs.values() if "stale-gangs" in self.config.actions else ()
        return [stale_at(self.cache.state, self.config, job) for job in gangs]


def _largest_job(session: Session) -> int:
    """Storing a decision costs as much as its job has pods, so a batch with a large job is larger."""
    return (
        max(
            (len(session.snapshot.allocation_of(each.job).pods) for each in session.decisions[-4:]), default=0
        )
        // 2
    )


def _division_of(share: Share) -> object:
    return share.fair, share.deserved, share.portions


def _drain(session: Session) -> Iterator[Batch]:
    if decisions := tuple(session.decisions):
        session.decisions.clear()
        yield Batch(decisions)
