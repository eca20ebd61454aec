"""Advances a flow. Each job is submitted in the transaction that records it, so never twice."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from batchyard.core.backoff import backoff
from batchyard.core.errors import ApiError, Invalid, NotFound, TooMany, Unavailable
from batchyard.jobs.dependencies import verdicts
from batchyard.jobs.lifecycle import commands
from batchyard.jobs.management import Command, change_all
from batchyard.jobs.models import Job, OutboxEvent
from batchyard.jobs.outbox import notify, tell_waiters
from batchyard.jobs.state import AT_ONCE, FINAL_PHASES, Phase
from batchyard.jobs.waiting_limits import WAITING_PHASES
from batchyard.webhooks.outbox import Ending, announce
from batchyard_jobflow.flows import items, steps
from batchyard_jobflow.flows.claims import kept_only_for_a_retry, pass_on_claims
from batchyard_jobflow.flows.cleanup import begin_cleanup
from batchyard_jobflow.flows.launching import Launcher
from batchyard_jobflow.flows.mail import wish_of
from batchyard_jobflow.flows.outputs import OutputsCut, outputs_of
from batchyard_jobflow.models import (
    ABORTED_MESSAGE,
    OPEN_PHASES,
    Flow,
    FlowPhase,
    Halt,
    Item,
    Step,
    StepPhase,
    by_phase,
)

MAX_BACKOFF_SECONDS = 600

_MOVES_PER_TRANSACTION = 60  # so that a huge flow holds up neither other flows nor, on SQLite, other writers
_MOVES_IN_A_ROW = 20  # so that a wide flow's first jobs start before its last steps have been looked at
_WAIT_FOR_ROOM = timedelta(seconds=5)
_PAST_WAITING = (Phase.RUNNING, Phase.COMPLETING, Phase.TERMINATING)


@contextmanager
def advancing(flow_id: UUID) -> Iterator["Engine"]:
    """Locks the flow, lets the caller change it, and then does what follows."""
    with transaction.atomic():
        flows = Flow.objects.select_for_update(no_key=True, of=["self"]).select_related("owner")
        if (flow := flows.filter(id=flow_id).first()) is None:
            raise NotFound(f"there is no flow {flow_id}")
        flow.forget_faults()
        yield (engine := Engine(flow, timezone.now()))
        engine.advance()


class Engine:
    def __init__(self, flow: Flow, now: datetime) -> None:
        self.flow = flow
        self._now = now
        self._launcher = Launcher(flow)
        self._moves = _MOVES_PER_TRANSACTION
        self._given_room: set[int] = set()  # the steps whose refused items have been made due in this turn
        self._orders: dict[UUID, Command] = {}  # given together, since jobs are locked in the order of ids

    def advance(self) -> None:
        flow = self.flow
        self._each(
            OutboxEvent.objects.filter(parent=flow.as_parent).order_by("id"), self._handle_outbox_event
        )
        if flow.awaits:
            self._follow_dependencies()
        if not flow.finished_at:
            self._each(flow.items.filter(deadline__lte=self._now), self._time_out)
            ready = flow.steps.filter(awaited=0).order_by("id")
            due = flow.items.filter(start_at__lte=self._now).order_by("start_at", "id")
            while not flow.is_paused and (
                self._each(ready, self._decide, _MOVES_IN_A_ROW)
                | self._each(due, self._start, _MOVES_IN_A_ROW)
            ):
                pass
            self._sum_up()
        flow.due_at, flow.advanced_at = self._next_due(), self._now
        flow.save()
        change_all(self._orders, f"flow {flow.name}")

    @property
    def effort(self) -> float:
        """The part of a whole turn that it has used."""
        return max(1, _MOVES_PER_TRANSACTION - self._moves) / _MOVES_PER_TRANSACTION

    def halt(self, extent: Halt, message: str) -> None:
        flow = self.flow
        flow.message = flow.message if flow.halt else message
        flow.halt, flow.awaits = extent, False
        if flow.phase == FlowPhase.SUSPENDED:
            flow.phase = FlowPhase.PENDING
        for step in flow.steps.filter(open_items__gt=0):
            if not steps.is_halted(flow, step):
                continue
            for job in items.jobs_under_way(step):
                self._cancel(job)
            items.abort_unsubmitted(step, self._now)
            steps.settle_step(flow, step, self._now)

    def _each(
        self, rows: QuerySet[Any], move: Callable[[Any], None], most: int = _MOVES_PER_TRANSACTION
    ) -> bool:
        """Reads one row at a time, since a move may change the others. Says whether there was any."""
        before = self._moves
        while self._moves and before - self._moves < most and (row := next(iter(rows[:1]), None)):
            self._moves -= 1
            move(row)
        return self._moves < before

    def _follow_dependencies(self) -> None:
        awaited, obstacle = verdicts([self.flow.id])[self.flow.id]
        self.flow.awaits, self.flow.message = bool(awaited), awaited and f"it waits for {awaited}"
        if obstacle:
            self.halt(Halt.ALL, f"it can never run: {obstacle}")

    def _handle_outbox_event(self, event: OutboxEvent) -> None:
        event.delete()
        if (item := Item.objects.filter(job=event.child).select_related("step").first()) is None:
            return
        job = Job.objects.only("name", "phase", "message", "started_at", "deleted_at").get(id=event.child)
        was_waiting = item.is_waiting
        if item.phase == StepPhase.SUSPENDED and not _is_suspended_by_a_user(job):
            self._take_resumption(item)
        if job.started_at and item.phase == StepPhase.PENDING:
            self._take_start(item, job.started_at)
        if job.phase == Phase.COMPLETED:
            self._take_success(item, job)
        elif _is_suspended_by_a_user(job):
            self._take_suspension(item, job)
        elif job.phase in (*FINAL_PHASES, Phase.ABORTED):
            if job.phase == Phase.ABORTED:
                self._cancel(job.id)  # or it could be resumed behind the flow's back
            self._take_failure(item, job)
        else:
            items.move_item(item, item.phase, is_waiting=job.phase not in _PAST_WAITING)
        if was_waiting and job.phase not in WAITING_PHASES:
            self._offer_room(item.step)
        self._store(item)

    def _take_start(self, item: Item, at: datetime) -> None:
        items.move_item(item, StepPhase.RUNNING, item.is_waiting)
        item.started_at = at
        item.step.started_at = item.step.started_at or at
        self.flow.started_at = self.flow.started_at or at

    def _take_suspension(self, item: Item, job: Job) -> None:
        """The item keeps its place within the step's parallelism, since its job may be resumed any time."""
        items.move_item(item, StepPhase.SUSPENDED, is_waiting=True)
        item.deadline = None
        item.message = f"job {job.name} was {job.message}, and must be resumed or cancelled"

    def _take_resumption(self, item: Item) -> None:
        """The job's pods start over, so it gets the step's whole timeout again."""
        items.move_item(item, StepPhase.RUNNING if item.started_at else StepPhase.PENDING, is_waiting=True)
        item.message = ""
        self._set_deadline(item)

    def _take_success(self, item: Item, job: Job) -> None:
        try:
            item.outputs = outputs_of(job.id)
        except OutputsCut as cut:  # no retry, since the job would write as much again
            self._end_item(item, StepPhase.FAILED, f"job {job.name} wrote outputs that are too large: {cut}")
        else:
            items.note_outputs(item.step, item.outputs)
            self._end_item(item, StepPhase.COMPLETED, "")

    def _take_failure(self, item: Item, job: Job) -> None:
        definition = item.step.definition
        verb = "is Failed" if job.phase == Phase.FAILED else "was stopped"
        cause = f"job {job.name} {'was deleted' if job.deleted_at else f'{verb}: {job.message}'}"
        if item.has_timed_out:
            cause = f"job {job.name} did not end within the step's timeout of {definition['timeout']:g} s"
        is_its_own_fault = item.has_timed_out or job.phase == Phase.FAILED
        if steps.is_halted(self.flow, item.step):
            ending = (StepPhase.FAILED, cause) if is_its_own_fault else (StepPhase.ABORTED, ABORTED_MESSAGE)
            self._end_item(item, *ending)
        elif is_its_own_fault and item.retries < definition["maxRetry"]:
            first = definition["backoff"]
            delay = backoff(item.retries, first, max(first, MAX_BACKOFF_SECONDS))
            item.retries += 1
            item.step.retries += 1
            item.message = f"{cause}; retry {item.retries} of {definition['maxRetry']} after {delay:g} s"
            item.job, item.deadline, item.has_timed_out = None, None, False
            item.start_at = self._now + timedelta(seconds=delay)
            items.move_item(item, item.phase, is_waiting=True)
        else:
            self._end_item(item, StepPhase.FAILED, cause)

    def _time_out(self, item: Item) -> None:
        item.deadline, item.has_timed_out = None, True
        item.save()
        self._cancel(item.job)

    def _decide(self, step: Step) -> None:
        if reason := steps.reason_to_skip(self.flow, step):
            steps.end_step(self.flow, step, StepPhase.SKIPPED, reason, self._now)
            return
        if step.total_items is not None:
            steps.reopen_step(self.flow, step, self._now)
            return
        try:
            steps.open_step(self.flow, step, self._launcher.fan_out(step), self._now)
        except Invalid as fault:
            steps.end_step(self.flow, step, StepPhase.FAILED, str(fault), self._now)
            self._note_failure(step, str(fault))

    def _start(self, item: Item) -> None:
        try:
            item.job, name = self._launcher.launch(item.step, item)
        except (TooMany, Unavailable) as refusal:
            item.message = f"its job cannot be submitted yet: {refusal}"
            item.start_at, item.awaits_room = self._now + _WAIT_FOR_ROOM, True
            if self._launcher.has_one_queue(item.step):  # the step's other items would be told the same
                due = item.step.items.filter(is_waiting=items.TRUE, start_at__lte=self._now)
                due.update(message=item.message, start_at=item.start_at, awaits_room=True)
        except ApiError as refusal:
            self._end_item(item, StepPhase.FAILED, f"its job was refused: {refusal}")
            self._store(item)
            return
        else:
            if item.jobs:
                pass_on_claims(item, item.job, f"flow {self.flow.name}")
            item.jobs.append({"id": str(item.job), "name": name})
            item.start_at, item.message = None, item.message if item.retries else ""
            item.awaits_room = False
            self._set_deadline(item)
        item.save()

    def _offer_room(self, step: Step) -> None:
        """One of the step's jobs has stopped waiting, so the items that its queue refused may try again."""
        if step.waiting_items and step.id not in self._given_room:
            self._given_room.add(step.id)
            step.items.filter(is_waiting=items.TRUE, awaits_room=True).update(start_at=self._now)

    def _set_deadline(self, item: Item) -> None:
        if timeout := item.step.definition.get("timeout"):
            item.deadline = self._now + timedelta(seconds=timeout)

    def _end_item(self, item: Item, phase: StepPhase, message: str) -> None:
        items.move_item(item, phase, is_waiting=False)
        item.message, item.finished_at, item.awaits_room = message, self._now, False
        item.job = item.start_at = item.deadline = None

    def _store(self, item: Item) -> None:
        item.save()
        steps.settle_step(self.flow, item.step, self._now)
        if item.phase == StepPhase.FAILED:
            self._note_failure(item.step, steps.about(item.step, item))

    def _note_failure(self, step: Step, cause: str) -> None:
        flow = self.flow
        flow.message = flow.message or (cause if flow.is_sweep else f"step {step.name} failed: {cause}")
        if flow.aborts_on_failure and not flow.halt:
            self.halt(Halt.MOST, flow.message)

    def _cancel(self, job: UUID | None) -> None:
        if job:
            self._orders[job] = commands.cancel

    def _sum_up(self) -> None:
        flow = self.flow
        if any(flow.step_counts[phase] for phase in OPEN_PHASES):
            if flow.phase == FlowPhase.PENDING and flow.started_at:
                flow.phase = FlowPhase.RUNNING
            return
        has_failed = flow.counts[StepPhase.FAILED]
        flow.phase = (
            FlowPhase.ABORTED if flow.halt else FlowPhase.FAILED if has_failed else FlowPhase.COMPLETED
        )
        flow.finished_at = self._now
        notify([(flow.parent, flow.id)] if flow.parent else [])
        announce([_ending(flow)])
        tell_waiters(flow.id, flow.phase)
        if flow.halt or (flow.deletes_jobs and not has_failed):
            self._orders |= begin_cleanup(flow, f"flow {flow.name}", deletes=not flow.halt)
        elif not has_failed:
            self._orders |= dict.fromkeys(kept_only_for_a_retry(flow), commands.clean_up)

    def _next_due(self) -> datetime | None:
        if self.flow.finished_at:
            return None
        if not self._moves:
            return AT_ONCE
        timers = ("deadline",) if self.flow.is_paused else ("deadline", "start_at")
        times = (
            self.flow.items.filter(**{f"{each}__isnull": False})
            .order_by(each)
            .values_list(each, flat=True)
            .first()
            for each in timers
        )
        return min(filter(None, times), default=None)


def _is_suspended_by_a_user(job: Job) -> bool:
    """A policy's AbortJob gives the same phases, but that is a failure, and nobody may be there to resume."""
    return job.phase in (Phase.ABORTING, Phase.ABORTED) and job.message.startswith("suspended by ")


def _ending(flow: Flow) -> Ending:
    details = {
        "id": flow.id,
        "name": flow.name,
        "namespace": flow.namespace,
        "queue": flow.queue,
        "owner": flow.owner.username,
        "parent": flow.parent,
        "phase": flow.phase,
        "message": flow.message,
        "stepCounts": flow.step_counts,
        "itemCounts": flow.item_counts and by_phase(flow.item_counts),
        "createdAt": flow.created_at,
        "startedAt": flow.started_at,
        "finishedAt": flow.finished_at,
    }
    return Ending("flow", details, wish_of(flow))
