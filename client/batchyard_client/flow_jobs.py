"""Goes through a flow's jobs in order, as they are submitted, at a cost that follows the number of jobs."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from batchyard_client.errors import NotFound
from batchyard_client.flows import Flow, ItemRow, Reference

if TYPE_CHECKING:
    from batchyard_client.client import Client

_HAS_RUN = ("Running", "Completing", "Completed", "Failed")
_PAUSE_SECONDS = 0.5
_INDEXES_PER_REQUEST = 200


class FlowJobs:
    """The jobs of a flow's steps, or of one step, or of one item.

    With `follow`, it goes on until they have all ended. The caller is expected to follow each job until it
    stops, so a job that is then suspended comes again once it has run again.
    """

    def __init__(
        self,
        client: "Client",
        flow: Flow,
        step: str | None = None,
        item: int | None = None,
        follow: bool = False,
    ) -> None:
        self._client, self._flow, self._step, self._item, self._follow = client, flow, step, item, follow
        self._start: dict[str, int] = defaultdict(int)  # by step, the lowest index that has not been seen
        self._open: dict[str, dict[int, int]] = defaultdict(dict)  # by step and index, the jobs given so far
        self._ended: set[str] = set()
        self._suspended: list[Reference] = []

    def __iter__(self) -> Iterator[Reference]:
        while True:
            steps = self._client.flows.chosen_steps(self._flow, self._step, self._item)
            for job in [each for each in self._suspended if self._phase_of(each) in _HAS_RUN]:
                self._suspended.remove(job)
                yield from self._give([job])
            for name, step in steps.items():
                if name not in self._ended and any(step.item_counts.values()):
                    yield from self._new_jobs(name)
                if step.finished_at:
                    self._ended.add(name)
            if not self._follow or self._ended >= steps.keys():
                return
            time.sleep(_PAUSE_SECONDS)

    def _new_jobs(self, step: str) -> Iterator[Reference]:
        given = self._open[step]
        for row in self._rows(step):
            jobs = row.jobs[given.get(row.index, 0 if self._item is None else -1) :]  # an item's latest only
            self._start[step] = max(self._start[step], row.index + 1)
            given[row.index] = len(row.jobs)
            if row.has_ended:
                del given[row.index]
                if self._item is not None:
                    self._ended.add(step)
            yield from self._give(jobs)

    def _rows(self, step: str) -> Iterator[ItemRow]:
        flows, flow = self._client.flows, self._flow
        if self._item is not None:
            if not (rows := list(flows.items(flow, step=step, index=self._item))):
                raise NotFound(f"{flow.noun} {flow.name} has no item {self._item}")
            yield from rows
            return
        indexes = list(self._open[step])
        for first in range(0, len(indexes), _INDEXES_PER_REQUEST):
            yield from flows.items(flow, step=step, index=indexes[first : first + _INDEXES_PER_REQUEST])
        yield from flows.items(flow, step=step, start=self._start[step], made=True)

    def _give(self, jobs: Sequence[Reference]) -> Iterator[Reference]:
        for job in jobs:
            yield job
            if self._follow and self._phase_of(job) == "Aborted":
                self._suspended.append(job)

    def _phase_of(self, job: Reference) -> str:
        with suppress(NotFound):
            return self._client.jobs.get(job.id).phase
        return ""
