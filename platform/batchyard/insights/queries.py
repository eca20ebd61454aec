"""Queries that only the leader can answer, since only it sees the cluster. Each is a `Query` row."""

import json
import time
from dataclasses import replace
from datetime import timedelta
from uuid import UUID

from django.conf import settings
from django.utils import timezone

from batchyard.accounts.models import User
from batchyard.accounts.services import require_admin
from batchyard.config.file import load_configuration
from batchyard.core.errors import Unavailable
from batchyard.jobs.models import Job
from batchyard.jobs.redaction import Reader
from batchyard.leadership.lease import scheduler_status
from batchyard.leadership.models import Query
from batchyard.leadership.wakeups import wake_scheduler_on_commit
from batchyard_scheduler.queries.feasibility import Feasibility
from batchyard_scheduler.queries.start_estimate import StartEstimate
from batchyard_scheduler.simulation.codec import decode
from batchyard_scheduler.simulation.recording import Recording

# The leader makes a `JobState` of these.
_DRAFT_FIELDS = ("name", "namespace", "queue", "owner_id", "spec", "priority", "may_evict", "labels")


def ask_for_start_estimate(job: UUID) -> StartEstimate:
    estimate: StartEstimate = decode(StartEstimate, json.loads(_ask(job, seconds=5)))
    return estimate


def ask_for_feasibility(job: Job) -> Feasibility:
    """Returns the leader's answer about a job that is not stored, redacted for its owner."""
    draft = {name: getattr(job, name) for name in _DRAFT_FIELDS} | {"user": job.owner.username}
    feasibility: Feasibility = decode(Feasibility, json.loads(_ask(None, seconds=5, draft=draft)))
    return feasibility._replace(reason=Reader(job.owner).read(feasibility.reason))


def ask_for_snapshot(user: User) -> str:
    """A `Recording`, as JSON. Plugins' options are left out, since they may hold secrets."""
    require_admin(user, "see the whole cluster")
    return _ask(None, seconds=60)


def ask_for_recording() -> Recording:
    """Returns a snapshot with all users' jobs. The caller must show a user only what they may view."""
    recording: Recording = decode(Recording, json.loads(_ask(None, seconds=60)))
    plugins = load_configuration(settings.CONFIG_FILE).scheduler.plugins
    return replace(recording, config=replace(recording.config, plugins=plugins))


def drop_abandoned_queries() -> None:
    Query.objects.filter(asked_at__lt=timezone.now() - timedelta(minutes=10)).delete()


def _ask(job: UUID | None, seconds: float, draft: object = None) -> str:
    if problem := scheduler_status().problem:
        raise Unavailable(f"the scheduler cannot be asked: {problem}")
    asked = Query.objects.filter(pk=Query.objects.create(job=job, draft=draft).pk)
    wake_scheduler_on_commit()
    began = time.monotonic()
    try:
        while not (answer := asked.values_list("answer", flat=True).first()):
            if (waited := time.monotonic() - began) > seconds:
                raise Unavailable(f"the scheduler did not answer within {seconds:g} s")
            time.sleep(0.01 + waited / 10)
        return answer
    finally:
        asked.delete()
