"""Flows, and the templates and schedules that start work."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, Unpack

from batchyard_client.errors import Invalid
from batchyard_client.jobs import Job
from batchyard_client.model import Model
from batchyard_client.resource import (
    Manifest,
    Owned,
    OwnedCollection,
    OwnedFilters,
    Run,
    RunCollection,
    manifest_body,
)

FlowPhase = Literal["Pending", "Running", "Suspended", "Completed", "Failed", "Aborted"]
StepPhase = Literal["Pending", "Running", "Suspended", "Completed", "Failed", "Aborted", "Skipped"]


class Reference(Model):
    id: str
    name: str


class Item(Model):
    value: Any
    phase: StepPhase
    message: str
    jobs: list[Reference]
    """One for each attempt."""


class Step(Model):
    phase: StepPhase
    message: str
    depends_on: list[str]
    when: str
    fans_out: bool
    outputs: dict[str, Any]
    retries: int
    items: list[Item]
    earlier_jobs: list[Reference]
    started_at: datetime | None
    finished_at: datetime | None


class Flow(Run):
    phase: FlowPhase
    step_counts: dict[str, int]
    created_at: datetime
    steps: dict[str, Step] = {}
    """In an order in which they can run. Lists leave them out."""
    manifest: dict[str, Any] | None


class UsedBy(Model):
    cronjobs: list[str]
    others: int


class Template(Owned):
    author: str
    parameters: list[dict[str, Any]]
    created_at: datetime
    manifest: dict[str, Any]
    used_by: UsedBy | None
    """Lists leave it out."""


class Schedule(Owned):
    schedule: str
    time_zone: str
    suspend: bool
    message: str
    created_at: datetime
    next_schedule_time: datetime | None
    last_schedule_time: datetime | None
    last_successful_time: datetime | None
    active: list[Reference] = []
    manifest: dict[str, Any] | None


class Triggered(Reference):
    kind: Literal["Job", "JobFlow"]


class FlowFilters(OwnedFilters, total=False):
    parent: str | None
    phase: str | Sequence[str] | None


class Flows(RunCollection[Flow]):
    route = "flows"
    model = Flow

    def submit(self, manifest: Manifest, *, idempotency_key: str | None = None) -> Flow:
        return Flow(
            self._http.call("POST", "flows/", manifest_body(manifest), idempotency_key=idempotency_key)
        )

    def suspend(self, flow: Flow | str) -> Flow:
        return Flow(self._post(flow, "suspend"))

    def resume(self, flow: Flow | str) -> Flow:
        return Flow(self._post(flow, "resume"))

    def abort(self, flow: Flow | str) -> Flow:
        return Flow(self._post(flow, "abort"))

    def retry(self, flow: Flow | str) -> Flow:
        """Runs the steps that did not complete, and those that depend on them."""
        return Flow(self._post(flow, "retry"))

    def clone(
        self, flow: Flow | str, *, name: str | None = None, parameters: Mapping[str, Any] | None = None
    ) -> Flow:
        return Flow(self._post(flow, "clone", name=name, parameters=parameters))

    def _choose(self, found: list[Flow]) -> Flow:
        """Users may each have a flow of one name."""
        if own := self._callers_own(found):
            return own
        if not found[0].finished_at:
            choices = ", ".join(f"{each.id} ({each.owner})" for each in found)
            raise Invalid(
                f"several users have an unfinished flow {found[0].name}; give one of the ids {choices}"
            )
        return found[0]

    def list(self, *, manifests: bool = False, **filters: Unpack[FlowFilters]) -> Iterator[Flow]:
        """Newest first."""
        return self._list({**filters, "manifests": manifests or None})


class Templates(OwnedCollection[Template]):
    route = "templates"
    model = Template

    def submit(
        self,
        template: Template | str,
        parameters: Mapping[str, Any] | None = None,
        *,
        name: str | None = None,
        queue: str | None = None,
    ) -> Job:
        """Submits a job from the template."""
        return Job(self._post(template, "submit", name=name, queue=queue, parameters=parameters))

    def _choose(self, found: list[Template]) -> Template:
        """Failing the caller's own it is the oldest, which is also what the name means in their flows."""
        return self._callers_own(found) or found[-1]

    def list(self, *, manifests: bool = False, **filters: Unpack[OwnedFilters]) -> Iterator[Template]:
        return self._list({**filters, "manifests": manifests or None})


class Schedules(OwnedCollection[Schedule]):
    route = "cronjobs"
    model = Schedule

    def list(self, *, manifests: bool = False, **filters: Unpack[OwnedFilters]) -> Iterator[Schedule]:
        return self._list({**filters, "manifests": manifests or None})

    def suspend(self, schedule: Schedule | str) -> Schedule:
        return Schedule(self._post(schedule, "suspend"))

    def resume(self, schedule: Schedule | str) -> Schedule:
        return Schedule(self._post(schedule, "resume"))

    def trigger(self, schedule: Schedule | str) -> Triggered:
        """Starts a run now."""
        return Triggered(self._post(schedule, "trigger"))
