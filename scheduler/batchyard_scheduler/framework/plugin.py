"""The extension points. A plugin subclasses `Plugin` and overrides those that it needs."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar, TypeVarTuple

from batchyard_scheduler.model.decisions import Placement
from batchyard_scheduler.model.job import Job, Pod, Task
from batchyard_scheduler.model.node_table import Mask, RoughScores, Scores
from batchyard_scheduler.model.reason import Reason
from batchyard_scheduler.model.resources import Resources

if TYPE_CHECKING:
    from batchyard_scheduler.framework.cycle_state import CycleState
    from batchyard_scheduler.framework.session import Session
    from batchyard_scheduler.framework.statement import Victim
    from batchyard_scheduler.preemption.preemptor import Preemptor

logger = logging.getLogger(__name__)

Method = TypeVar("Method", bound=Callable[..., Any])
Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class PodSet:
    """The pods that must be placed together: so many of each task, and `any_task` more."""

    by_task: Mapping[str, int]
    any_task: int = 0
    is_spare: bool = False  # the job has its minimum already

    @property
    def total(self) -> int:
        return sum(self.by_task.values()) + self.any_task


class QuotaRequest(NamedTuple):
    job: Job
    resources: Resources  # on top of what it holds
    pipelined: bool  # for when the pods that are terminating have gone


class Wait(NamedTuple):
    """Keeps the nodes for the job and asks again every second. After `seconds` it is a rejection."""

    seconds: float
    message: str


@dataclass(frozen=True, slots=True)
class Binding:
    job_id: str
    node: str
    pod: dict[str, Any]  # the manifest that will be created
    create: Callable[[], Awaitable[None]]  # creates it on the node
    # Makes sure that the pod exists without a node, for somebody else to bind, and returns it as stored.
    pending: Callable[[], Awaitable[dict[str, Any]]] | None = None


class Plugin:
    """Plugins are asked in their configured order. Of sort keys, the lower goes first."""

    name: ClassVar[str]
    # Set it if jobs of one queue, user, priority and shape always get the same answers from this
    # plugin. Only if every plugin does can such jobs share one diagnosis.
    judges_by_shape: ClassVar[bool] = False
    score_weight: float = 1

    def open_session(self, session: Session) -> None:
        """Before a cycle that has something to do."""

    def close_session(self, session: Session) -> None:
        """After it."""

    def queue_order(self, session: Session, queue: str, job: Job) -> Any:
        """Among sibling queues. `job` would be served next from this one."""
        return 0

    def user_order(self, session: Session, queue: str, user: str) -> Any:
        """Within a queue. It counts just before this plugin's `job_order`."""
        return 0

    def job_order(self, session: Session, job: Job) -> Any:
        """Two waiting jobs of one shape must compare the same way for as long as they wait."""
        return 0

    def task_order(self, session: Session, job: Job, task: Task) -> Any:
        return 0

    def pre_enqueue(self, session: Session, job: Job) -> Reason | None:
        """Keeps a job waiting before any node is looked at."""
        return None

    def minimum(self, session: Session, job: Job) -> PodSet | None:
        """What the job lacks before it may run at all. The first answer counts."""
        return None

    def admit(self, session: Session, request: QuotaRequest) -> Reason | None:
        """Quotas. More must not pass where less fails."""
        return None

    def pre_filter(self, cycle_state: CycleState) -> Reason | None:
        """Runs once per attempt, to fill `attempt.state`. A refusal here is one that no eviction lifts."""
        return None

    def add_pod(self, cycle_state: CycleState, pod: Pod) -> None:
        """Keeps `attempt.state` true when a pod is placed on trial, or a victim is put back."""

    def remove_pod(self, cycle_state: CycleState, pod: Pod) -> None:
        """The reverse: a victim is taken out on trial, or a placement is undone."""

    def filter(self, cycle_state: CycleState) -> Mask | None:
        """True for each node that can take one more such pod, or None for no objection."""
        return None

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        """Counts of the nodes that `filter` refused, each with a phrase such as `are tainted`."""
        yield int(refused.sum()), f"are refused by {self.name}"

    def pre_score(self, cycle_state: CycleState, feasible: Mask) -> None:
        """Before the scorers, with the nodes that passed every filter."""

    def score(self, cycle_state: CycleState) -> Scores | RoughScores | None:
        """From 0 to 100 for each node; the plugins' scores are added up, each times its `score_weight`."""
        return None

    def post_filter(self, preemptor: Preemptor, victim: Victim) -> Reason | None:
        """Protects a victim from a job that found no room. `claim.victims` are already out."""
        return None

    def approve(self, preemptor: Preemptor) -> Reason | None:
        """The last word on a claim, with all its victims out and the claimant in."""
        return None

    def reserve(self, session: Session, job: Job, placements: Sequence[Placement]) -> Reason | None:
        """Takes what the plugin itself keeps count of. It may be repeated for the same placements."""
        return None

    def unreserve(self, job: Job) -> None:
        """The placements were refused, timed out or taken back. It may come with no `reserve` before it."""

    def permit(self, session: Session, job: Job, placements: Sequence[Placement]) -> Reason | Wait | None:
        """None allows the pods to start, and a reason rejects them."""
        return None

    # The binder runs these for each pod, on its event loop, and may repeat them. Raising takes the gang back.

    async def pre_bind(self, binding: Binding) -> None:
        """Prepares for the pod, and may change its manifest."""

    async def bind(self, binding: Binding) -> bool:
        """Creates the pod, or returns False to leave that to the next plugin."""
        return False

    async def post_bind(self, binding: Binding) -> None:
        """The pod exists. What this raises is only logged."""


class DependsOn(Enum):
    """What a built-in plugin's filter and score for one node depend on, beside the pod's shape and pool."""

    NODE = auto()  # nothing that changes within a cycle
    FREE_SPACE = auto()  # also that node's free space; it answers for `attempt.columns`
    ANYTHING = auto()  # it must set `attempt.state` for a pod on which it may have an opinion only at times


class BuiltIn(Plugin):
    judges_by_shape = True
    depends_on: ClassVar[DependsOn] = DependsOn.ANYTHING


class PluginError(Exception):
    def __init__(self, plugin: Plugin, point: str, error: Exception) -> None:
        super().__init__(f"plugin {plugin.name} failed in {point}: {error!r}")


class Plugins:
    def __init__(self, plugins: Sequence[Plugin]) -> None:
        self.all = plugins
        self.are_built_in = all(isinstance(each, BuiltIn) for each in plugins)
        self._at: dict[Callable[..., Any], list[Any]] = {}

    @cached_property
    def depending_on_free_space(self) -> Plugins:
        return self.only(
            [
                each
                for each in self.all
                if isinstance(each, BuiltIn) and each.depends_on is DependsOn.FREE_SPACE
            ]
        )

    def only(self, some: Sequence[Plugin]) -> Plugins:
        return Plugins(some)

    def at(self, point: Method) -> list[tuple[Plugin, Method]]:
        """The plugins that override `point`, each with its own version of it."""
        try:
            return self._at[point]
        except KeyError:
            methods = [(plugin, getattr(type(plugin), point.__name__)) for plugin in self.all]
            self._at[point] = [(plugin, method) for plugin, method in methods if method is not point]
            return self._at[point]

    def answers(self, point: Callable[[Plugin, *Arguments], Result], *args: *Arguments) -> list[Result]:
        answers = []
        for plugin, method in self.at(point):
            try:
                answers.append(method(plugin, *args))
            except PluginError:
                raise
            except Exception as error:
                raise PluginError(plugin, point.__name__, error) from error
        return answers

    def opinions(
        self, point: Callable[[Plugin, CycleState], Result | None], cycle_state: CycleState
    ) -> Iterator[tuple[Plugin, Result]]:
        """Most plugins have none on most pods, and cost only their call."""
        for plugin, method in self.at(point):
            try:
                answer = method(plugin, cycle_state)
            except PluginError:
                raise
            except Exception as error:
                raise PluginError(plugin, point.__name__, error) from error
            if answer is not None:
                yield plugin, answer

    def first(self, point: Callable[[Plugin, *Arguments], Result | None], *args: *Arguments) -> Result | None:
        for plugin, method in self.at(point):
            try:
                answer = method(plugin, *args)
            except PluginError:
                raise
            except Exception as error:
                raise PluginError(plugin, point.__name__, error) from error
            if answer is not None:
                return answer
        return None

    def tell(self, point: Callable[[Plugin, *Arguments], None], *args: *Arguments) -> None:
        """Every plugin is told, whatever the others raise."""
        for plugin, method in self.at(point):
            try:
                method(plugin, *args)
            except Exception:
                logger.exception("plugin %s failed in %s", plugin.name, point.__name__)
