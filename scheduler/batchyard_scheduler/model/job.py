from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from batchyard_scheduler.model.resources import Resources
from batchyard_scheduler.model.shape import PodShape


@dataclass(frozen=True, slots=True)
class Task:
    name: str
    shape: PodShape
    replicas: int
    min_available: int
    finished: int = 0  # replicas that have ended: they count towards the gang and never run again


@dataclass(frozen=True, slots=True)
class Job:
    id: str
    name: str
    queue: str
    tasks: tuple[Task, ...]
    min_available: int
    user: str = ""
    priority: int = 0
    submitted_at: float = 0.0
    placeable: bool = True  # if not, the job is here only so that its pods are charged to its queue

    @property
    def task_minimums_apply(self) -> bool:
        """As in Volcano, a job minimum below the sum of the tasks' sets theirs aside."""
        return self.min_available >= sum(task.min_available for task in self.tasks)


class PodState(Enum):
    ACTIVE = auto()
    TERMINATING = auto()  # holds its space, but is no longer part of its gang


class Pod(NamedTuple):
    """Something that takes space on a node. Other schedulers' pods have no job."""

    key: str
    node: str
    request: Resources
    job: str | None = None
    task: str = ""
    state: PodState = PodState.ACTIVE
