from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Concatenate, ParamSpec, TypeVar

from batchyard_scheduler.framework.plugin import Need, Plugin, Plugins
from batchyard_scheduler.framework.statement import Statement
from batchyard_scheduler.model.decisions import Decision
from batchyard_scheduler.model.job import Job, Task
from batchyard_scheduler.model.reason import Reason
from batchyard_scheduler.snapshot import Snapshot

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")

ONE_MORE_POD = Need({}, any_task=1)


class Session:
    """One cycle's view of the world, and the way that actions put questions to the plugins."""

    def __init__(self, snapshot: Snapshot, plugins: Plugins, now: float, budget: int) -> None:
        self.snapshot = snapshot
        self.plugins = plugins
        self.now = now
        self.budget = budget
        self.decisions: list[Decision] = []
        self.refusals: dict[str, Reason] = {}  # by job id

    @contextmanager
    def statement(self, job: Job) -> Iterator[Statement]:
        """Whatever the statement has not committed when the block ends is undone."""
        statement = Statement(self.snapshot, job, self.decisions)
        try:
            yield statement
        finally:
            statement.discard()

    def answers(
        self,
        point: Callable[Concatenate[Plugin, Arguments], Answer],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Iterator[Answer]:
        for plugin, method in self.plugins.at(point):
            yield method(plugin, *args, **kwargs)

    def first(
        self,
        point: Callable[Concatenate[Plugin, Arguments], Answer | None],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Answer | None:
        return next((each for each in self.answers(point, *args, **kwargs) if each is not None), None)

    def queue_key(self, queue: str) -> tuple[Any, ...]:
        return tuple(self.answers(Plugin.queue_order, self, queue))

    def job_key(self, job: Job) -> tuple[Any, ...]:
        return (*self.answers(Plugin.job_order, self, job), job.submitted_at, job.id)

    def tasks_in_order(self, job: Job) -> list[Task]:
        if len(job.tasks) == 1:
            return list(job.tasks)
        return sorted(job.tasks, key=lambda task: tuple(self.answers(Plugin.task_order, self, job, task)))

    def next_need(self, job: Job) -> Need | None:
        """A job gets its minimum in one turn, and after that one pod a turn."""
        holding = self.snapshot.holding(job.id)
        if not any(holding.vacant(task) for task in job.tasks):
            return None
        return self.first(Plugin.minimum, self, job) or ONE_MORE_POD
