from bisect import insort
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from hashlib import blake2b
from typing import Any, NamedTuple

from batchyard_scheduler.model.allocation import JobAllocation
from batchyard_scheduler.model.job import Job, Task
from batchyard_scheduler.model.node_table import Mask
from batchyard_scheduler.model.reason import Reason
from batchyard_scheduler.model.resources import Resources, sum_of
from batchyard_scheduler.model.selectors import Term

# These labels are unique to a job, and rules use them to keep its own pods apart or together.
PER_JOB_LABELS = frozenset({"batchyard.io/job", "batchyard.io/job-id", "volcano.sh/job-name"})


def equivalence_key(
    job: Job, allocation: JobAllocation, alone: bool, selected_labels: tuple[str, ...] = ()
) -> Hashable:
    tasks = tuple(
        (
            task.name,
            task.shape.fingerprint,
            task.replicas,
            task.min_available,
            allocation.filled(task),
            task.topology,
            _relevant_labels(task, selected_labels),
        )
        for task in job.tasks
    )
    terms = job.priority, job.min_available, job.time_limit, job.preemptible, job.may_evict, job.topology
    return (
        job.queue,
        job.user,
        job.namespace,
        job.budget,
        job.pods_exist,
        job.grace_seconds,
        terms + job.gpu_models + (job.evictions,) * bool(job.evictions),
        tasks,
        job.id if alone or allocation.pods else None,
    )


def _relevant_labels(task: Task, to_others: tuple[str, ...]) -> Hashable:
    keys = list(to_others)
    for term in task.shape.pod_terms:
        keys += _keys_read(term.selector, term.same_keys + term.other_keys)
    for spread in task.shape.spreads:
        keys += _keys_read(spread.selector, spread.same_keys)
    return tuple(map(task.labels.get, keys))


def _keys_read(selector: Term | None, own_keys: tuple[str, ...]) -> list[str]:
    return [each.key for each in selector or ()] + [key for key in own_keys if key not in PER_JOB_LABELS]


class AskingForNodes(NamedTuple):
    """The key of the jobs that have a scale-up. They wait for another reason than like jobs without one."""

    key: Hashable


def _digest(key: Hashable) -> str:
    return blake2b(repr(key).encode(), digest_size=16).hexdigest()


class Need(NamedTuple):
    """The like pods that a job lacks room for."""

    job: Job
    pod: Resources
    pods: int
    request: Resources  # of them all
    nodes: Mask  # those that could take one, if none of our pods ran
    version: Hashable  # see `Session.version_for`
    standing: str  # equal for jobs that shares and holds treat alike, if they have waited alike
    searches_at: float = 0.0  # on a busy cluster, when it next looks for victims, unless it is entitled


class EquivalenceClass:
    """Jobs that differ only in their order: if the first cannot start, none can."""

    def __init__(self, key: Hashable, job: Job, allocation: JobAllocation) -> None:
        self.key = key
        self.asks_for_nodes = isinstance(key, AskingForNodes)
        self.queue = job.queue
        self.user = job.user
        self.urgency = -job.priority, job.submitted_at, job.id
        # What each job still requests: for each task, its queue and reach, a pod's request and a count.
        self.requests = [
            ((job.queue, job.reach_of(task)), task.shape.request, allocation.vacant(task))
            for task in job.tasks
        ]
        self.jobs: dict[str, Job] = {}
        self.reason: Reason | None = None
        self.reported: tuple[str, str] | None = None
        self.unreported_jobs: set[str] = set()
        self.known_to_fit: Hashable = None  # the version at which the class last fit an empty cluster
        self.need: Need | None = None  # set if only a lack of room is in the way
        self.is_recheck = False  # it is active only because room was freed or shares changed
        self._order: list[Job] = []
        self._arrivals: list[Job] = []
        self._departures = 0

    @cached_property
    def name(self) -> str:
        return _digest(self.key)

    @cached_property
    def kind(self) -> str:
        """A name that like jobs share, whether or not they ask for new nodes."""
        return _digest(self.key.key) if isinstance(self.key, AskingForNodes) else self.name

    @property
    def request(self) -> dict[str, int]:
        return sum_of((request, count) for _, request, count in self.requests)

    @property
    def is_demand(self) -> bool:
        return self.reason is None or self.reason.is_demand

    def add(self, job: Job) -> None:
        if self.jobs.get(job.id) != job:
            self._departures += job.id in self.jobs
            self.jobs[job.id] = job
            self._arrivals.append(job)
            self.unreported_jobs.add(job.id)

    def remove(self, job_id: str) -> None:
        del self.jobs[job_id]
        self.unreported_jobs.discard(job_id)
        self._departures += 1
        if self._departures > len(self.jobs) + 16:
            self._drop_departed()

    def in_order(self, key: Callable[[Job], Any]) -> Iterator[Job]:
        if self._arrivals and self._departures:
            self._drop_departed()  # their keys have changed, which would mislead the search
        arrivals, self._arrivals = self._arrivals, []
        if len(arrivals) * 16 > len(self._order):
            self._order = sorted(self._order + arrivals, key=key)
        else:
            for job in arrivals:
                insort(self._order, job, key=key)
        return filter(self._is_member, self._order)

    def _drop_departed(self) -> None:
        # By id, since a job that left and came back unchanged is in both lists.
        arrivals = {job.id: job for job in filter(self._is_member, self._arrivals)}
        self._order = [job for job in filter(self._is_member, self._order) if job.id not in arrivals]
        self._arrivals, self._departures = list(arrivals.values()), 0

    def _is_member(self, job: Job) -> bool:
        return self.jobs.get(job.id) is job
