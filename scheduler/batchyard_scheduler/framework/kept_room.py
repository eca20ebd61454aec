"""The room on new nodes that is kept for the gangs that asked for them, and for the nodes' DaemonSets."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from batchyard_scheduler.framework.placing import request_of, smallest_choice
from batchyard_scheduler.framework.topology.constraints import Counts, Domain
from batchyard_scheduler.model.autoscaling import Autoscaling, ScaleUp
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.node_table import Amounts, Mask, Scores
from batchyard_scheduler.model.resources import add_to
from batchyard_scheduler.queueing.equivalence import EquivalenceClass
from batchyard_scheduler.queueing.queue import SchedulingQueue

if TYPE_CHECKING:
    from batchyard_scheduler.framework.session import Session


@dataclass(slots=True, eq=False)
class Kept:
    """What is kept for the jobs of one equivalence class, any of which may use it."""

    job: Job  # the first of them
    room: Amounts  # on the new nodes only
    request: dict[str, int]  # of their whole gangs


class Ahead(NamedTuple):
    gangs: list[Kept]
    room: Amounts  # their sum


class KeptRoom:
    def __init__(self, trial: Session, autoscaling: Autoscaling, waiting: SchedulingQueue) -> None:
        """Places the gangs in `trial`, a session that is then of no further use."""
        nodes = trial.snapshot.nodes
        new = {nodes.columns[name]: each for name, each in autoscaling.new_nodes.items()}
        self.columns = np.fromiter(new, np.intp, len(new))
        self.is_starting = np.array([trial.now < each.open_at for each in new.values()])
        self.daemons = np.zeros_like(nodes.allocatable)
        self.by_class: dict[EquivalenceClass, Kept] = {}  # in the order in which they asked
        # For each job whose new nodes hold all that it asked for: how many pods it has once those start.
        self.whole: dict[str, int] = {}
        self._autoscaling, self._waiting = autoscaling, waiting
        self._ahead: dict[Hashable, Ahead] = {}
        for pod in autoscaling.daemon_pods:
            if pod.node in autoscaling.new_nodes:
                there = [nodes.columns[pod.node]]
                if (nodes.vector(pod.request) <= nodes.allocatable[:, there]).all():  # or it never runs
                    self.daemons[:, there] += nodes.vector(pod.request)
        joined_at = np.full(len(nodes), -np.inf)
        joined_at[self.columns] = [each.joined_at for each in new.values()]
        self._keep_for_gangs(trial, autoscaling, joined_at)

    def ahead_of(self, session: Session, job: Job) -> Ahead:
        """What the job must leave alone: all that was asked for earlier, unless it outranks that job."""
        own = self.kept_for(session, job)
        if (key := (own, job.queue, job.priority)) not in self._ahead:
            earlier = takewhile(lambda each: each is not own, self.by_class.values())
            gangs = [
                each for each in earlier if each.job.queue != job.queue or each.job.priority >= job.priority
            ]
            nothing = np.zeros_like(self.daemons[:, self.columns])
            self._ahead[key] = Ahead(gangs, sum((each.room for each in gangs), nothing))
        return self._ahead[key]

    def is_asking(self, job: Job) -> bool:
        return job.id in self._autoscaling.scale_ups

    def came_after(self, node: str, time: float) -> bool:
        """Whether the node is new, and joined at or after that time."""
        new_node = self._autoscaling.new_nodes.get(node)
        return new_node is not None and new_node.joined_at >= time

    def kept_for(self, session: Session, job: Job) -> Kept | None:
        if job.id in session.just_placed and not job.is_adopted:  # it asked only for its minimum
            return None
        own = self._waiting.class_of(job.id)
        return self.by_class.get(own) if own else None

    def _keep_for_gangs(self, trial: Session, autoscaling: Autoscaling, joined_at: Scores) -> None:
        full: set[EquivalenceClass] = set()
        for job_id, scale_up in sorted(autoscaling.scale_ups.items(), key=lambda each: each[1].since):
            equiv_class, allowed = self._waiting.class_of(job_id), joined_at >= scale_up.since
            if equiv_class and equiv_class not in full and allowed.any():
                with trial.guarding(job := equiv_class.jobs[job_id]):
                    self._keep(trial, equiv_class, job, _counts(trial, job, scale_up), allowed)
                if job_id not in self.whole:
                    full.add(equiv_class)

    def _keep(
        self, trial: Session, equiv_class: EquivalenceClass, job: Job, counts: Counts, allowed: Mask
    ) -> None:
        before = trial.snapshot.future_free[:, self.columns]
        with trial.statement(job) as statement:
            with statement.within(Domain(tuple(task.name for task in job.tasks), allowed)):
                placed = sum(statement.cycle_state(task, True).place(count) for task, count in counts)
            statement.keep()
        if not placed:
            return
        kept = self.by_class.setdefault(equiv_class, Kept(job, np.zeros_like(before), {}))
        kept.room += before - trial.snapshot.future_free[:, self.columns]
        add_to(kept.request, request_of(counts))
        if placed == sum(count for _, count in counts):
            self.whole[job.id] = len(trial.snapshot.allocation_of(job.id).pods)


def _counts(session: Session, job: Job, scale_up: ScaleUp) -> Counts:
    if scale_up.counts:
        allocation = session.snapshot.allocation_of(job.id)
        return [
            (task, min(scale_up.counts.get(task.name, 0), allocation.vacant(task)))
            for task in session.tasks_in_order(job)
        ]
    pod_set = session.next_pod_set(job)
    return smallest_choice(session, job, pod_set) if pod_set else []
