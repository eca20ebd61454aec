"""A snapshot file: everything that one cycle depends on, with what it decided.

It holds no command, image, variable, annotation or plugin option, since any of them may be secret. The field
names of `Recording`, and of every class in it, are the file format: do not rename them.
"""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace

from batchyard_scheduler.config import Config, PluginChoice
from batchyard_scheduler.extenders.questions import Answer, recorded
from batchyard_scheduler.fairness.spending import Account
from batchyard_scheduler.fairness.usage import UsageHistory
from batchyard_scheduler.framework.patience import Turnover
from batchyard_scheduler.model.autoscaling import Autoscaling
from batchyard_scheduler.model.cluster_objects import ClusterObjects
from batchyard_scheduler.model.decisions import Decision
from batchyard_scheduler.model.disruption import DisruptionBudget
from batchyard_scheduler.model.job import Job, Pod
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.reservation import ByNode, Reservation
from batchyard_scheduler.scheduler import Scheduler
from batchyard_scheduler.simulation.engine import Simulation

FORMAT = "batchyard.io/snapshot/v1"


@dataclass(frozen=True, slots=True)
class CycleResult:
    decisions: tuple[Decision, ...] = ()
    reasons: Mapping[str, str] = field(default_factory=dict)  # by job id


@dataclass(frozen=True, slots=True)
class Recording:
    format: str
    now: float
    config: Config
    nodes: tuple[Node, ...]
    queues: tuple[Queue, ...]
    budgets: tuple[DisruptionBudget, ...]
    jobs: tuple[Job, ...]
    pods: tuple[Pod, ...]
    usage: UsageHistory
    reserved_for: str | None
    outcome: CycleResult | None = None
    surroundings: ClusterObjects = field(default_factory=ClusterObjects)
    answers: dict[str, Answer] = field(default_factory=dict)  # the extenders' answers
    autoscaling: Autoscaling | None = field(default=None, metadata={"sparse": True})
    also_reserved_for: tuple[str, ...] = field(default=(), metadata={"sparse": True})
    last_turns: dict[str, float] = field(default_factory=dict, metadata={"sparse": True})
    turnover: Turnover = field(default=Turnover(), metadata={"sparse": True})
    reservations: tuple[Reservation, ...] = field(default=(), metadata={"sparse": True})
    rooms: Mapping[str, ByNode] = field(default_factory=dict, metadata={"sparse": True})
    spending: tuple[Account, ...] = field(default=(), metadata={"sparse": True})


def record(scheduler: Scheduler, now: float) -> Recording:
    scheduler.catch_up(now)
    state = scheduler.cache.state
    ours = [pod for job in state.jobs for pod in state.allocation_of(job).pods.values()]
    return Recording(
        FORMAT,
        now,
        replace(
            scheduler.config,
            plugins=tuple(PluginChoice(each.name) for each in scheduler.config.plugins),
            extenders=tuple(replace(each, endpoint=None) for each in scheduler.config.extenders),
        ),
        tuple(scheduler.cache.nodes[name] for name in state.nodes.columns),
        state.queues.given,
        state.budgets,
        tuple(state.jobs.values()),
        (*ours, *scheduler.cache.other_pods.values()),
        deepcopy(scheduler.usage),
        next(iter(scheduler.held_for), None),
        surroundings=state.cluster_objects.copy(),
        autoscaling=deepcopy(scheduler.autoscaling),
        also_reserved_for=scheduler.held_for[1:],
        last_turns=dict(scheduler.last_turns),
        turnover=scheduler.turnover_at(now),
        reservations=tuple(each.reservation for each in scheduler.cache.calendar.rooms),
        rooms=scheduler.cache.calendar.places,
        spending=tuple(map(replace, scheduler.spending.accounts.values())),
    )


def cycle_result(scheduler: Scheduler, decisions: Iterable[Decision]) -> CycleResult:
    """Returns a cycle's result.

    The cycle must have followed `start_afresh`, so that every reason is current.
    """
    equiv_classes = scheduler.cache.waiting.equiv_classes.values()
    # A snapshot's reader may see everything, so it has each message only in full.
    in_full = (
        replace(decision, evictions=tuple(each._replace(redactable="") for each in decision.evictions))
        for decision in decisions
    )
    return CycleResult(
        tuple(in_full),
        {
            job: equiv_class.reason.message
            for equiv_class in equiv_classes
            if equiv_class.reason
            for job in equiv_class.jobs
        },
    )


def restore(recording: Recording) -> Simulation:
    scheduler = Scheduler(recording.config)
    scheduler.usage, scheduler.last_turns = deepcopy(recording.usage), dict(recording.last_turns)
    scheduler.held_for = tuple(filter(None, [recording.reserved_for, *recording.also_reserved_for]))
    scheduler.turnover = recording.turnover
    scheduler.ask_extender = recorded(recording.answers)
    simulation, cache = Simulation(scheduler, recording.now), scheduler.cache
    cache.set_queues(recording.queues)
    cache.set_reservations(recording.reservations)
    cache.calendar.places = recording.rooms
    scheduler.spending.load(recording.spending, recording.now)
    cache.set_budgets(recording.budgets)
    cache.state.cluster_objects = recording.surroundings.copy()
    for node in recording.nodes:
        cache.set_node(node)
    pods: dict[str | None, list[Pod]] = {}
    for pod in recording.pods:
        pods.setdefault(pod.job, []).append(pod)
    for pod in pods.get(None, ()):
        cache.set_other_pod(pod)
    for job in recording.jobs:
        simulation.adopt(job, pods.get(job.id, ()))
    scheduler.set_autoscaling(deepcopy(recording.autoscaling))
    return simulation


def replay(recording: Recording) -> CycleResult:
    simulation = restore(recording)
    return cycle_result(
        simulation.scheduler, [each for batch in simulation.cycle() for each in batch.decisions]
    )
