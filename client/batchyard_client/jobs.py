"""Jobs: submitting, finding, changing and waiting for them."""

import builtins
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, TypedDict, Unpack

from batchyard_client.model import Model
from batchyard_client.resource import (
    Manifest,
    Resizing,
    Run,
    RunCollection,
    RunFilters,
    as_arguments,
    as_query,
    manifest_body,
)
from batchyard_client.wording import phases_called

JobPhase = Literal[
    "Pending", "Running", "Restarting", "Completing", "Completed", "Failed", "Aborting", "Aborted",
    "Terminating", "Terminated",
]  # fmt: skip
PodPhase = Literal["Binding", "Pending", "Running", "Succeeded", "Failed"]


class Job(Run):
    phase: JobPhase
    """`Aborted` means suspended, and `Terminated` means cancelled."""
    source: str
    priority: int
    reason: str
    """Why it waits; empty when it does not."""
    reason_code: str
    exit_code: int | None
    retries: int
    evictions: int
    pods: dict[str, int]
    """How many pods are in each state, and their `total`."""
    submitted_at: datetime
    manifest: dict[str, Any] | None
    """Lists leave it out, unless they are asked for `manifests`."""


class Pod(Model):
    name: str
    task: str
    index: int
    attempt: int
    node: str
    requests: dict[str, str]
    devices: list[str]
    phase: PodPhase
    exit_code: int | None
    reason: str
    message: str
    restarts: int
    fate: str
    dismissal: str
    stop_cause: str
    gone: bool
    stuck_since: datetime | None
    placed_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class Figures(Model):
    """In GPUs, cores and bytes. None means that there was no reading."""

    gpu: float | None
    gpu_memory: float | None
    cpu: float | None
    memory: float | None
    gpu_asked: float | None
    cpu_asked: float | None
    memory_asked: float | None


class Use(Model):
    id: str
    name: str
    queue: str
    owner: str
    read_at: datetime
    idle_since: datetime | None
    latest: Figures
    peaks: Figures
    history: list[dict[str, Any]] = []
    """Lists leave it out."""


class Event(Model):
    at: datetime
    type: str
    message: str


class Eviction(Model):
    at: datetime
    cause: str
    for_job: dict[str, str] | None
    message: str
    pods: int
    outcome: str


class Why(Model):
    name: str
    queue: str
    phase: JobPhase
    message: str
    reason: str
    reason_code: str
    position: int | None
    ahead: list[str]
    estimated_start: datetime | None
    note: str
    evictions: list[Eviction]


class FeasibilityCheck(Model):
    outcome: Literal["Starts", "Waits", "NeverFits", "Fails"]
    reason: str
    warnings: list[str]


class Outcome(Model):
    """What a bulk command did to one job."""

    id: str
    name: str
    phase: JobPhase
    error: str


class JobFilters(RunFilters, total=False):
    id: str | Sequence[str] | None
    phase: str | Sequence[str] | None
    """Phases, or the states `Suspended` and `Cancelled`."""


class LogChoice(TypedDict, total=False):
    task: str | None
    index: int | None
    attempt: int | None
    container: str | None
    tail: int | None


class Jobs(RunCollection[Job]):
    route = "jobs"
    model = Job

    def submit(self, manifest: Manifest, *, idempotency_key: str | None = None) -> Job:
        """Submits one job. With a key of your own, a later run of your program gets that job back too."""
        body = manifest_body(manifest)
        single = None if isinstance(body, dict) and body.get("kind") != "List" else True
        return Job(self._http.call("POST", "jobs/", body, idempotency_key=idempotency_key, single=single))

    def submit_all(
        self, manifests: Iterable[Mapping[str, Any]], *, idempotency_key: str | None = None
    ) -> builtins.list[Job]:
        """Submits up to 1,000 jobs, all or none. Each has the `warnings` of the whole request."""
        if not (body := [dict(each) for each in manifests]):
            return []
        answer = self._http.call("POST", "jobs/", body, idempotency_key=idempotency_key)
        return [Job(each | {"warnings": answer["warnings"]}) for each in answer["results"]]

    def check(self, manifest: Manifest) -> FeasibilityCheck:
        """Whether the job would start now, wait, never fit or fail at once. It submits nothing."""
        return FeasibilityCheck(self._http.call("POST", "jobs/check/", manifest_body(manifest)))

    def list(self, *, manifests: bool = False, **filters: Unpack[JobFilters]) -> Iterator[Job]:
        """Newest first. Pages are fetched as they are needed."""
        if _is_of_no_ids(filters):
            return iter(())
        return self._list(_with_phases(filters) | {"manifests": manifests or None})

    def why(self, job: Job | str) -> Why:
        return Why(self._http.call("GET", f"{self._path(job)}why/"))

    def use(self, job: Job | str) -> Use:
        """What its pods really use or have used, with the peaks and the history."""
        return Use(self._http.call("GET", f"{self._path(job)}use/"))

    def top(self, *, queue: str | None = None, idle: bool = False) -> builtins.list[Use]:
        """The running jobs that have readings, those with most GPUs first."""
        return list(map(Use, self._http.call("GET", "top/", queue=queue, idle=idle or None)["results"]))

    def pods(self, job: Job | str) -> Iterator[Pod]:
        """Every attempt at every replica, in the order of placement."""
        return map(Pod, self._http.each(f"{self._path(job)}pods/", limit=1000))

    def events(self, job: Job | str) -> Iterator[Event]:
        return map(Event, self._http.each(f"{self._path(job)}events/", limit=1000))

    def logs(self, job: Job | str, **choice: Unpack[LogChoice]) -> str:
        """What the containers have written so far."""
        return self._http.read(f"{self._path(job)}logs/", **as_query(choice)).decode(errors="replace")

    def stream_logs(
        self,
        job: Job | str,
        *,
        follow: bool = False,
        mark_attempts: bool = False,
        **choice: Unpack[LogChoice],
    ) -> Iterator[bytes]:
        """The output as it arrives. `follow` goes on until the job stops."""
        query = as_query({**choice, "follow": follow or None, "mark_attempts": mark_attempts or None})
        return self._http.stream("GET", f"{self._path(job)}logs/", **query)

    def cancel(self, job: Job | str) -> Job:
        return Job(self._post(job, "cancel"))

    def suspend(self, job: Job | str) -> Job:
        return Job(self._post(job, "suspend"))

    def resume(self, job: Job | str) -> Job:
        return Job(self._post(job, "resume"))

    def restart(self, job: Job | str) -> Job:
        return Job(self._post(job, "restart"))

    def set_priority(self, job: Job | str, priority_class: str) -> Job:
        return Job(self._post(job, "priority", priority_class_name=priority_class))

    def scale(self, job: Job | str, replicas: int, *, task: str | None = None) -> Job:
        return Job(self._post(job, "scale", replicas=replicas, task=task))

    def edit(self, job: Job | str, *, queue: str | None = None, **changes: Unpack[Resizing]) -> Job:
        """For a job that waits or is suspended."""
        return Job(self._post(job, "edit", queue=queue, **changes))

    def clone(self, job: Job | str, *, name: str | None = None, queue: str | None = None) -> Job:
        """Submits the job again, and returns the new one."""
        return Job(self._post(job, "clone", name=name, queue=queue))

    def bulk(
        self,
        command: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        dry_run: bool = False,
        **filters: Unpack[JobFilters],
    ) -> builtins.list[Outcome]:
        """Runs a command, such as `cancel`, on each job that matches. A job's failure is its `error`."""
        if _is_of_no_ids(filters):
            return []
        path, query = f"jobs/bulk/{command}/", as_query(_with_phases(filters))
        answer = self._http.call("POST", path, as_arguments(arguments or {}), dryRun=dry_run, **query)
        return [Outcome(each) for each in answer["results"]]


def _is_of_no_ids(filters: JobFilters) -> bool:
    """An empty list would be sent as no filter, and so choose every job."""
    return filters.get("id") is not None and not filters["id"]


def _with_phases(filters: JobFilters) -> dict[str, Any]:
    given = filters.get("phase") or ()
    names = [given] if isinstance(given, str) else given
    return {**filters, "phase": [phase for name in names for phase in phases_called(name)]}
