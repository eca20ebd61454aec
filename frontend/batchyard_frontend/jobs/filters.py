"""The job list's filter, which its bulk commands use too."""

from datetime import timedelta
from typing import NamedTuple
from urllib.parse import urlencode
from uuid import UUID

from django.db.models import Q, QuerySet
from django.http import QueryDict
from django.utils import timezone

from batchyard.accounts.models import User
from batchyard.core.errors import Invalid
from batchyard.jobs.models import Job
from batchyard.jobs.selection import Rows, submitted_since, with_labels
from batchyard.jobs.state import FINAL_PHASES, STOPPING_PHASES, Phase
from batchyard.manifests.durations import read_seconds
from batchyard.manifests.field import Field
from batchyard.queues.permissions import Permissions
from batchyard_client.wording import job_state, phases_called

_UNFINISHED = "Unfinished"
AGES = ("1h", "1d", "7d", "30d")
STATES = (_UNFINISHED, *(job_state(each) for each in Phase if each not in STOPPING_PHASES))


class JobFilter(NamedTuple):
    q: str
    phase: str
    queue: str
    owner: str
    parent: str
    labels: str
    since: str

    @classmethod
    def read(cls, query: QueryDict) -> "JobFilter":
        values = {key: query.get(key, "").strip() for key in cls._fields}
        if "\0" in "".join(values.values()):
            raise Invalid("a filter holds a NUL character")
        return cls(**values | {"phase": job_state(values["phase"])})

    def jobs(self, user: User) -> QuerySet[Job]:
        jobs = Job.objects.visible_to(user)
        if self.q:
            key = as_id(self.q)
            jobs = jobs.filter(Q(id=key) if key else Q(name__contains=self.q.lower()[:100]))
        if self.phase == _UNFINISHED:
            jobs = jobs.filter(phase__in=[each for each in Phase if each not in FINAL_PHASES])
        elif self.phase:
            jobs = jobs.filter(phase__in=phases_called(self.phase))
        if self.queue:
            jobs = Permissions(user).within(jobs, self.queue)
        jobs = narrowed(jobs, self.labels, self.since)
        exact = {"owner__username": self.owner, "parent": self.parent}
        return jobs.filter(**{column: value for column, value in exact.items() if value})

    def starter(self) -> str:
        return "one flow" if self.parent.startswith("flow/") else "one schedule"

    def in_words(self) -> str:
        """Empty if it selects every job."""
        words = (
            f"“{self.q}”",
            self.phase,
            f"in {self.queue}",
            f"of {self.owner}",
            f"started by {self.starter()}",
            f"labelled {self.labels}",
            f"submitted in the last {self.since}",
        )
        return ", ".join(text for text, value in zip(words, self, strict=True) if value)

    def ticks_key(self) -> str:
        """Ticks are kept for each filter, so that none is acted on from a list that could not show it."""
        return f"jobs?{urlencode(self._asdict())}"


def narrowed(rows: Rows, labels: str, since: str) -> Rows:
    """For jobs and flows. `since` is a length of time before now."""
    if since:
        rows = submitted_since(
            rows, timezone.now() - timedelta(seconds=read_seconds(Field(since, ("since",))))
        )
    return with_labels(rows, labels, "labels") if labels else rows


def as_id(text: str) -> UUID | None:
    try:
        return UUID(text)
    except ValueError:
        return None
