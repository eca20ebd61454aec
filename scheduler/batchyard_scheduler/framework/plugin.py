"""The extension points. A plugin subclasses `Plugin` and overrides those that it needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

from batchyard_scheduler.model.job import Job, Task
from batchyard_scheduler.model.node_table import Mask, Scores
from batchyard_scheduler.model.reason import Reason
from batchyard_scheduler.model.resources import Resources

if TYPE_CHECKING:
    from batchyard_scheduler.framework.attempt import Attempt
    from batchyard_scheduler.framework.session import Session

Method = TypeVar("Method", bound=Callable[..., Any])


@dataclass(frozen=True, slots=True)
class Need:
    """The pods that must be placed together: so many of each task, and `any_task` more."""

    by_task: Mapping[str, int]
    any_task: int = 0

    @property
    def total(self) -> int:
        return sum(self.by_task.values()) + self.any_task


class Plugin:
    """Plugins are asked in their configured order. Of sort keys, the lower goes first."""

    name: ClassVar[str]

    def queue_order(self, session: Session, queue: str) -> Any:
        return 0

    def job_order(self, session: Session, job: Job) -> Any:
        """Two waiting jobs of one shape must compare the same way for as long as they wait."""
        return 0

    def task_order(self, session: Session, job: Job, task: Task) -> Any:
        return 0

    def pre_enqueue(self, session: Session, job: Job) -> Reason | None:
        """Keeps a job waiting before any node is looked at."""
        return None

    def minimum(self, session: Session, job: Job) -> Need | None:
        """What the job lacks before it may run at all. The first answer counts."""
        return None

    def admit(self, session: Session, job: Job, request: Resources) -> Reason | None:
        """Refuses the job `request` on top of what it holds. More must not pass where less fails."""
        return None

    def pre_filter(self, attempt: Attempt) -> Reason | None:
        """Runs once per attempt, before the filters, and may refuse every node at once."""
        return None

    def filter(self, attempt: Attempt) -> Mask | None:
        """True for each node that can take one more such pod, or None for no objection."""
        return None

    def explain(self, attempt: Attempt, refused: Mask) -> Iterable[tuple[int, str]]:
        """Counts of the nodes that `filter` refused, each with a phrase such as `are tainted`."""
        yield int(refused.sum()), f"are refused by {self.name}"

    def score(self, attempt: Attempt) -> Scores | None:
        """From 0 to 100 for each node; the plugins' scores are added up."""
        return None


class Plugins:
    def __init__(self, plugins: Sequence[Plugin]) -> None:
        self._plugins = plugins
        self._at: dict[Callable[..., Any], list[Any]] = {}

    def at(self, point: Method) -> list[tuple[Plugin, Method]]:
        """The plugins that override `point`, each with its own version of it."""
        if point not in self._at:
            methods = [(plugin, getattr(type(plugin), point.__name__)) for plugin in self._plugins]
            self._at[point] = [(plugin, method) for plugin, method in methods if method is not point]
        return cast(list[tuple[Plugin, Method]], self._at[point])
