"""The extension points, and the reference for plugin authors.

A plugin subclasses `Plugin` and overrides the hooks that it needs. For each job the scheduler calls
`pre_enqueue`, `minimum` and `admit`; for each task `pre_filter`, `filter`, `pre_score` and `score`; and then
`reserve` and `permit`. If the job does not fit, `post_filter` and `approve` judge evictions.

These hooks run on the scheduler's thread. The binding hooks (`pre_bind`, `bind` and `post_bind`) run on
another thread, in the binder's event loop, possibly during a cycle. Guard any state that the two groups share
with a lock, and do not block in a binding hook.
"""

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
    from batchyard_scheduler.framework.preemptor import Preemptor
    from batchyard_scheduler.framework.session import Session
    from batchyard_scheduler.framework.statement import Victim

logger = logging.getLogger(__name__)

Method = TypeVar("Method", bound=Callable[..., Any])
Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class PodSet:
    """Pods that must be placed together: `by_task` of each task, and `any_task` more of any task."""

    by_task: Mapping[str, int]
    any_task: int = 0
    is_spare: bool = False  # the job has its minimum already

    @property
    def total(self) -> int:
        return sum(self.by_task.values()) + self.any_task


class QuotaRequest(NamedTuple):
    job: Job
    resources: Resources  # in addition to what the job has
    pipelined: bool  # count terminating pods as gone


class Wait(NamedTuple):
    """Keeps the job's nodes and calls `permit` again every second. After `seconds`, the job is rejected."""

    seconds: float
    message: str


@dataclass(frozen=True, slots=True)
class Binding:
    job_id: str
    node: str
    pod: dict[str, Any]  # the manifest that will be created
    create: Callable[[], Awaitable[None]]  # creates the pod on the node
    # Creates the pod without a node, if it does not exist, for another binder to bind. Returns the stored
    # pod.
    pending: Callable[[], Awaitable[dict[str, Any]]] | None = None


class Plugin:
    """Plugins are called in their configured order. The `*_order` hooks return sort keys: lowest first."""

    name: ClassVar[str]
    # Set this if the plugin always gives the same answers for jobs of one queue, user, priority and shape.
    # Such jobs form an equivalence class, and share one diagnosis, only if every plugin sets it.
    judges_by_shape: ClassVar[bool] = False
    score_weight: float = 1

    def open_session(self, session: Session) -> None:
        """Called before each cycle that has work."""

    def close_session(self, session: Session) -> None:
        """Called after each cycle that has work."""

    def queue_order(self, session: Session, queue: str, job: Job) -> Any:
        """Orders sibling queues. `job` is the next job of `queue`."""
        return 0

    def user_order(self, session: Session, queue: str, user: str) -> Any:
        """Orders the users of a queue. The key is compared just before this plugin's `job_order`."""
        return 0

    def job_order(self, session: Session, job: Job) -> Any:
        """Orders a user's jobs. Two jobs of one shape must keep their order for as long as they wait."""
        return 0

    def task_order(self, session: Session, job: Job, task: Task) -> Any:
        return 0

    def pre_enqueue(self, session: Session, job: Job) -> Reason | None:
        """Returns a reason to keep the job waiting, before any node is considered."""
        return None

    def minimum(self, session: Session, job: Job) -> PodSet | None:
        """Returns the pods that the job still needs before it may run. The first plugin to answer decides."""
        return None

    def admit(self, session: Session, request: QuotaRequest) -> Reason | None:
        """Returns a reason if a quota refuses the request.

        If it refuses one, it must refuse any larger one.
        """
        return None

    def pre_filter(self, cycle_state: CycleState) -> Reason | None:
        """Called once for each `CycleState`, to fill `cycle_state.state`.

        A reason returned here refuses every node, and no eviction can lift it.
        """
        return None

    def add_pod(self, cycle_state: CycleState, pod: Pod) -> None:
        """Updates `cycle_state.state` when a pod is tentatively placed, or a victim is put back."""

    def remove_pod(self, cycle_state: CycleState, pod: Pod) -> None:
        """Updates `cycle_state.state` when a victim is tentatively removed, or a placement is undone."""

    def filter(self, cycle_state: CycleState) -> Mask | None:
        """Returns True for each node that can take one more pod of the task, or None to allow all nodes."""
        return None

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        """Yields counts of the nodes that `filter` refused, each with a phrase such as `are tainted`."""
        yield int(refused.sum()), f"are refused by {self.name}"

    def pre_score(self, cycle_state: CycleState, feasible: Mask) -> None:
        """Called before scoring, with the nodes that passed every filter."""

    def score(self, cycle_state: CycleState) -> Scores | RoughScores | None:
        """Returns 0 to 100 for each node.

        The plugins' scores are multiplied by `score_weight` and added up.
        """
        return None

    def post_filter(self, preemptor: Preemptor, victim: Victim) -> Reason | None:
        """Returns a reason to protect the victim from eviction. `preemptor.victims` are already removed."""
        return None

    def approve(self, preemptor: Preemptor) -> Reason | None:
        """Returns a reason to reject a finished plan, with all victims removed and the preemptor placed."""
        return None

    def reserve(self, session: Session, job: Job, placements: Sequence[Placement]) -> Reason | None:
        """Reserves what the plugin itself accounts for. It may be called again for the same placements."""
        return None

    def unreserve(self, job: Job) -> None:
        """Called when placements are rejected, time out or are rolled back, even without a `reserve`."""

    def permit(self, session: Session, job: Job, placements: Sequence[Placement]) -> Reason | Wait | None:
        """Returns None to let the pods start, a reason to reject them, or `Wait` to decide later."""
        return None

    # The binder calls these hooks for each pod, on its own thread, and may repeat them. If `pre_bind` or
    # `bind` raises, the gang's placement is rolled back.

    async def pre_bind(self, binding: Binding) -> None:
        """Prepares for the pod, and may change its manifest."""

    async def bind(self, binding: Binding) -> bool:
        """Creates the pod, or returns False to leave that to the next plugin."""
        return False

    async def post_bind(self, binding: Binding) -> None:
        """Called once the pod exists. An exception here is only logged."""


class DependsOn(Enum):
    """What a built-in plugin's filter and score depend on, besides the pod's shape and node pool.

    `ranking` uses this to cache scores by pod shape within a cycle.
    """

    NODE = auto()  # only on what stays the same within a cycle
    FREE_SPACE = auto()  # also on the node's free space; answer for `cycle_state.columns` only
    # On anything else. Scores are cached by pod shape, so set `cycle_state.state` if the plugin may start to
    # filter or score a pod later in the cycle.
    ANYTHING = auto()


class BuiltIn(Plugin):
    judges_by_shape = True
    depends_on: ClassVar[DependsOn] = DependsOn.ANYTHING
    # Set if `filter` and `score` have no opinion of a pod with no `cycle_state.state` and no domain.
    needs_state: ClassVar[bool] = False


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

    @cached_property
    def stateless(self) -> Plugins:
        return self.only([each for each in self.all if not (isinstance(each, BuiltIn) and each.needs_state)])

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
        """Yields each plugin whose answer is not None, with that answer."""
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
        """Calls the hook of every plugin. Exceptions are logged, and do not stop the other plugins."""
        for plugin, method in self.at(point):
            try:
                method(plugin, *args)
            except Exception:
                logger.exception("plugin %s failed in %s", plugin.name, point.__name__)
