"""Warns, and later suspends, jobs whose GPUs idle, in the queues that ask for that."""

from datetime import datetime, timedelta
from functools import partial
from uuid import UUID

from django.db import transaction

from batchyard.jobs import store
from batchyard.jobs.lifecycle import commands
from batchyard.jobs.management import Command, change_all
from batchyard.jobs.state import Event, JobState, Phase
from batchyard.queues.policy import current_policy
from batchyard.reports import use
from batchyard.reports.models import JobUse
from batchyard.webhooks.outbox import Ending, announce
from batchyard_scheduler.model.reason import describe_wait

ACTOR = "the idle policy"


@transaction.atomic
def enforce(now: datetime) -> None:
    """A job always has the whole time between the two limits, counted from its warning."""
    policy, to_warn, changes = current_policy(), dict[UUID, str](), dict[UUID, Command]()
    idle = use.idle(timedelta()).filter(job__queue__in=list(policy.idle_limits))
    for key, queue, source, since, warned_at in idle.values_list(
        "job", "job__queue", "job__source", "idle_since", "warned_at"
    ):
        assert since
        limits, seconds = policy.idle_limits[queue], (now - since).total_seconds()
        notice = (
            None if source or "suspendAfter" not in limits else limits["suspendAfter"] - limits["warnAfter"]
        )
        if warned_at is None and seconds >= limits["warnAfter"]:
            then = (
                "" if notice is None else f"; it is suspended in {describe_wait(notice)} unless it uses them"
            )
            to_warn[key] = f"its GPUs have been idle for {describe_wait(seconds)}{then}"
        elif warned_at and notice is not None and (now - warned_at).total_seconds() >= notice:
            changes[key] = partial(suspend, since=since)
    JobUse.objects.filter(job__in=to_warn).update(warned_at=now)
    jobs = list(store.load(to_warn).values())
    store.save((job, _warned(job, to_warn[job.id], now)) for job in jobs)
    announce(
        Ending("job", store.details_of(job) | {"message": to_warn[job.id]}, event="idle") for job in jobs
    )
    if changes:
        change_all(changes, ACTOR)


def suspend(job: JobState, by: str, now: datetime, since: datetime) -> JobState:
    """A job that has been placed anew since its last reading is left alone."""
    if job.phase != Phase.RUNNING or (job.running_since or now) > since:
        return job
    return commands.suspend(
        job, f"{by}, as its GPUs were idle for {describe_wait((now - since).total_seconds())}", now
    )


def _warned(job: JobState, message: str, now: datetime) -> JobState:
    job = job.copy()
    job.events.append(Event(now, "GpusIdle", message))
    return job
