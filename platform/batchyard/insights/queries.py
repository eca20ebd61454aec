"""Queries that only the leader can answer, since only it sees the cluster. Each is a `Query` row."""

import json
import time
from dataclasses import replace
from datetime import datetime, timedelta
from functools import lru_cache

import orjson
from django.conf import settings
from django.utils import timezone

from batchyard.accounts.models import User
from batchyard.accounts.services import require_admin
from batchyard.config.file import load_configuration
from batchyard.core.errors import Unavailable
from batchyard.jobs.models import Job
from batchyard.jobs.redaction import Reader
from batchyard.leadership.lease import scheduler_status
from batchyard.leadership.models import Estimate, Query
from batchyard.leadership.wakeups import wake_scheduler_on_commit
from batchyard_scheduler.queries.feasibility import Feasibility
from batchyard_scheduler.queries.start_estimate import Line
from batchyard_scheduler.simulation.codec import decode
from batchyard_scheduler.simulation.recording import Recording

_SERVED_WHILE_OUTDATED = timedelta(seconds=60)  # while a newer estimate is being worked out
# The leader makes a `JobState` of these.
_DRAFT_FIELDS = ("name", "namespace", "queue", "owner_id", "spec", "priority", "may_evict", "labels")


def ask_for_line() -> tuple[Line, datetime | None]:
    """A short line is worked out for the asker. For a long one, this is the shared estimate and its time."""
    now = timezone.now()
    stored = (
        Estimate.objects.filter(renew_at__gt=now - _SERVED_WHILE_OUTDATED)
        .values_list("as_of", "renew_at")
        .first()
    )
    if stored and (line := _stored_line(stored[0])):
        if now >= stored[1] and not Query.objects.filter(kind=Query.ESTIMATE, answer="").exists():
            Query.objects.create(kind=Query.ESTIMATE)
            wake_scheduler_on_commit()
        return line, stored[0]
    return Line(**orjson.loads(_ask(Query.ESTIMATE, seconds=5))), None


def ask_for_feasibility(job: Job) -> Feasibility:
    """Returns the leader's answer about a job that is not stored, redacted for its owner."""
    draft = {name: getattr(job, name) for name in _DRAFT_FIELDS} | {"user": job.owner.username}
    feasibility: Feasibility = decode(Feasibility, json.loads(_ask(Query.DRAFT, seconds=5, draft=draft)))
    return feasibility._replace(reason=Reader(job.owner).read(feasibility.reason))


def ask_for_snapshot(user: User) -> str:
    """A `Recording`, as JSON. Plugins' options are left out, since they may hold secrets."""
    require_admin(user, "see the whole cluster")
    return _ask(Query.SNAPSHOT, seconds=60)


def ask_for_recording() -> Recording:
    """Returns a snapshot with all users' jobs. The caller must show a user only what they may view."""
    recording: Recording = decode(Recording, json.loads(_ask(Query.STATE, seconds=60)))
    plugins = load_configuration(settings.CONFIG_FILE).scheduler.plugins
    return replace(recording, config=replace(recording.config, plugins=plugins))


def drop_abandoned_queries() -> None:
    Query.objects.filter(asked_at__lt=timezone.now() - timedelta(minutes=10)).delete()


@lru_cache(maxsize=1)
def _stored_line(as_of: datetime) -> Line | None:
    text = Estimate.objects.values_list("line", flat=True).first()
    return Line(**orjson.loads(text)) if text else None


def _ask(kind: str, seconds: float, draft: object = None) -> str:
    if problem := scheduler_status().problem:
        raise Unavailable(f"the scheduler cannot be asked: {problem}")
    asked = Query.objects.filter(pk=Query.objects.create(kind=kind, draft=draft).pk)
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
