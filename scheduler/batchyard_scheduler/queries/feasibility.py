"""The feasibility check: whether a job that is not submitted yet would start, wait or never fit."""

from typing import NamedTuple

from batchyard_scheduler.autoscaling.planner import HELPED_BY_NODES, Planner
from batchyard_scheduler.autoscaling.scale_ups import waiting_for_nodes
from batchyard_scheduler.cache.device_sizes import with_least_devices
from batchyard_scheduler.framework.placing import place_pod_set, until_rooms_end
from batchyard_scheduler.framework.plugin import Plugin
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.autoscaling import Autoscaling
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.reason import Change, Reason
from batchyard_scheduler.scheduler import Scheduler


class Feasibility(NamedTuple):
    outcome: str  # Starts, Waits or NeverFits; the platform adds Fails
    reason: str = ""  # with its `mentions`


def check_feasibility(scheduler: Scheduler, job: Job, now: float) -> Feasibility:
    """Changes nothing. Call it after a cycle, so that the waiting jobs have had their turn."""
    job = with_least_devices(scheduler.cache.state, scheduler.cache.with_budget(job))
    scheduler.cache.state.jobs[job.id] = job
    try:
        session = scheduler.open_session(now)
        scheduler.resume_holds(session)
        with session.guarding(job):
            return _try(session, job, scheduler.autoscaling)
        return Feasibility("Waits", session.faults[job.id].redactable)
    finally:
        del scheduler.cache.state.jobs[job.id]
        scheduler.cache.state.pod_index.forget(job.id)


def _try(session: Session, job: Job, autoscaling: Autoscaling | None) -> Feasibility:
    if not (reason := session.plugins.first(Plugin.pre_enqueue, session, job) or _misfit(session, job)):
        return Feasibility("Starts")
    lasting = _misfit(session.emptied, job)
    pod_set = session.next_pod_set(job)
    if lasting and pod_set and (later := until_rooms_end(session, job, pod_set, lasting)):
        return Feasibility("Waits", later.redactable)
    if autoscaling:
        objection = Planner(session.emptied, autoscaling).lasting_objection(job)
        if objection is None and reason.code in HELPED_BY_NODES:
            return Feasibility("Waits", waiting_for_nodes(reason).redactable)
        lasting = lasting and objection
    if lasting:
        return Feasibility(
            "Waits" if lasting.helped_by & Change.PARTICULAR else "NeverFits", lasting.redactable
        )
    sooner = " (it may start sooner if its priority or its queue's share lets it evict)"
    return Feasibility("Waits", reason.redactable + sooner * (reason.eviction_helps and job.may_evict))


def _misfit(session: Session, job: Job) -> Reason | None:
    pod_set = session.next_pod_set(job)
    with session.statement(job) as statement:
        return place_pod_set(statement, pod_set) if pod_set else None
