"""A scheduler plugin and an admission hook. See docs/contributing/plugins.md."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from batchyard.manifests.hooks import AdmissionHook
from batchyard_scheduler.framework.plugin import Plugin
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.decisions import Placement
from batchyard_scheduler.model.job import Job
from batchyard_scheduler.model.reason import Change, Reason

LABEL = "example.com/licence"


class Licences(Plugin):
    """Runs no more jobs with a licence's label than there are seats of that licence."""

    name = "licences"

    def __init__(self, seats: dict[str, int]) -> None:
        if not all(isinstance(count, int) for count in seats.values()):
            raise ValueError("seats must be whole numbers")
        self._seats = seats
        self._holders: dict[str, str] = {}  # licences by job id

    def open_session(self, session: Session) -> None:
        # Counting afresh from the snapshot needs no memory of its own, so a restart loses nothing.
        running = session.snapshot.running_jobs()
        self._holders = {job.id: job.labels[LABEL] for job in running if LABEL in job.labels}

    def pre_enqueue(self, session: Session, job: Job) -> Reason | None:
        licence = job.labels.get(LABEL)
        if licence is None or job.id in self._holders:
            return None
        seats, taken = self._seats.get(licence, 0), Counter(self._holders.values())[licence]
        if taken < seats:
            return None
        return Reason("NoLicence", f"{taken} of {seats} seats of {licence} are taken", Change.FREED)

    def reserve(self, session: Session, job: Job, placements: Sequence[Placement]) -> None:
        if LABEL in job.labels:
            self._holders[job.id] = job.labels[LABEL]

    def unreserve(self, job: Job) -> None:
        self._holders.pop(job.id, None)


class TimeLimit(AdmissionHook):
    """Gives every job a time limit, so that backfill and start estimates have something to go by."""

    def __init__(self, default: int, longest: int) -> None:
        self._default, self._longest = default, longest

    def defaults(self, manifest: dict[str, Any], user: str) -> None:
        if manifest["kind"] == "Job" and not manifest["spec"].get("activeDeadlineSeconds"):
            manifest["spec"]["activeDeadlineSeconds"] = self._default

    def validate(self, manifest: dict[str, Any], user: str) -> str | None:
        if manifest["kind"] == "Job" and manifest["spec"]["activeDeadlineSeconds"] > self._longest:
            return f"spec.activeDeadlineSeconds may be at most {self._longest}"
        return None
