"""Flows, and the templates and schedules that start work."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal, TypedDict, Unpack

from batchyard_client.errors import Invalid, NotFound
from batchyard_client.jobs import Job
from batchyard_client.model import Model
from batchyard_client.resource import (
    Manifest,
    Owned,
    OwnedCollection,
    OwnedFilters,
    Resizing,
    Run,
    RunCollection,
    RunFilters,
    as_query,
    manifest_body,
)

FlowPhase = Literal["Pending", "Running", "Suspended", "Completed", "Failed", "Aborted"]
StepPhase = Literal["Pending", "Running", "Suspended", "Completed", "Failed", "Aborted", "Skipped"]


class Reference(Model):
    id: str
    name: str


class Item(Model):
    index: int
    value: Any
    phase: StepPhase
    message: str
    jobs: list[Reference]
    """One for each attempt."""


class ItemRow(Item):
    parameters: dict[str, Any]
    outputs: dict[str, Any]
    retries: int
    started_at: datetime | None
    finished_at: datetime | None
    seconds: float | None

    @property
    def has_ended(self) -> bool:
        return self.phase not in ("Pending", "Running", "Suspended")


class Step(Model):
    phase: StepPhase
    message: str
    depends_on: list[str]
    when: str
    fans_out: bool
    outputs: dict[str, Any]
    retries: int
    item_counts: dict[str, int]
    items: list[Item]
    """Of a sweep, only the first 100. `Flows.items` has all."""
    earlier_jobs: list[Reference]
    started_at: datetime | None
    finished_at: datetime | None


class Flow(Run):
    phase: FlowPhase
    step_counts: dict[str, int]
    item_counts: dict[str, int] | None
    """None unless it is a sweep."""
    created_at: datetime
    steps: dict[str, Step] = {}
    """In an order in which they can run. Lists leave them out."""
    manifest: dict[str, Any] | None

    @property
    def is_sweep(self) -> bool:
        return self.item_counts is not None

    @property
    def noun(self) -> str:
        return "sweep" if self.is_sweep else "flow"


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


class FlowFilters(RunFilters, total=False):
    sweep: bool | None
    phase: str | Sequence[str] | None


class ItemFilters(TypedDict, total=False):
    step: str | None
    """Needed unless just one step fans out."""
    phase: str | Sequence[str] | None
    index: int | Sequence[int] | None
    start: int | None
    made: bool | None
    """Leaves out the items that the step has not come to yet."""
    sort: str | None
    """A parameter, an output or another column, after `-` for the highest first."""


class Flows(RunCollection[Flow]):
    route = "flows"
    model = Flow

    def submit(self, manifest: Manifest, *, idempotency_key: str | None = None) -> Flow:
        return Flow(
            self._http.call("POST", "flows/", manifest_body(manifest), idempotency_key=idempotency_key)
        )

    def get(self, which: Flow | str, namespace: str | None = None, *, items: bool = True) -> Flow:
        """Without `items`, the answer's size does not depend on their number."""
        return Flow(self._http.call("GET", self._path(which, namespace), items=items and None))

    def items(self, flow: Flow | str, **filters: Unpack[ItemFilters]) -> Iterator[ItemRow]:
        """A sweep's items, or a step's, with their parameters and outputs."""
        return map(ItemRow, self._http.each(f"{self._path(flow)}items/", limit=1000, **as_query(filters)))

    def items_csv(self, flow: Flow | str, **filters: Unpack[ItemFilters]) -> Iterator[bytes]:
        return self._http.stream("GET", f"{self._path(flow)}items/", format="csv", **as_query(filters))

    def chosen_steps(self, flow: Flow, step: str | None = None, item: int | None = None) -> dict[str, Step]:
        """All steps as they are now, or the named one. An `item` can only be of one step."""
        steps = self.get(flow, items=False).steps
        if step and step not in steps:
            raise NotFound(f"{flow.noun} {flow.name} has no step {step}")
        steps = {name: each for name, each in steps.items() if step in (None, name)}
        if item is not None:
            steps = {name: each for name, each in steps.items() if each.fans_out}
            if not steps:
                raise Invalid(f"no such step of flow {flow.name} fans out, so there are no items")
            if len(steps) > 1:
                raise Invalid(f"choose the item's step with --step: {', '.join(steps)}")
        return steps

    def suspend(self, flow: Flow | str) -> Flow:
        return Flow(self._post(flow, "suspend"))

    def resume(self, flow: Flow | str) -> Flow:
        return Flow(self._post(flow, "resume"))

    def abort(self, flow: Flow | str) -> Flow:
        return Flow(self._post(flow, "abort"))

    def retry(self, flow: Flow | str, **changes: Unpack[Resizing]) -> Flow:
        """Runs what did not complete, and what depends on it. The changes hold for those steps' next jobs."""
        return Flow(self._post(flow, "retry", **changes))

    def clone(
        self, flow: Flow | str, *, name: str | None = None, parameters: Mapping[str, Any] | None = None
    ) -> Flow:
        return Flow(self._post(flow, "clone", name=name, parameters=parameters))

    def _state(self, key: str) -> Flow:
        return self.get(key, items=False)

    def _final(self, run: Flow) -> Flow:
        with suppress(NotFound):  # a schedule may have deleted it already
            return self.get(run)
        return run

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
