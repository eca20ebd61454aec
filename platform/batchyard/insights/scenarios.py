"""Loads a simulation from manifests or from a snapshot."""

import math
from dataclasses import replace
from datetime import UTC, datetime
from uuid import UUID

from batchyard.config.file import load_configuration
from batchyard.core.errors import Invalid, Problem
from batchyard.jobs.scheduling import for_scheduler
from batchyard.jobs.state import JobState
from batchyard.manifests.durations import read_seconds
from batchyard.manifests.field import Field
from batchyard.manifests.files import read_file
from batchyard.manifests.kinds import Admitted, admit_all, warnings_of
from batchyard.queues import reservations
from batchyard.queues.admission import DEFAULT_QUEUE, implied_parents, plain_queue
from batchyard.queues.scheduling import Policy
from batchyard.queues.tree_rules import check_tree
from batchyard_scheduler.cache.rooms import refusals
from batchyard_scheduler.model import dra
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.readings import Readings
from batchyard_scheduler.plugins import LoadError, load_plugins
from batchyard_scheduler.scheduler import Scheduler
from batchyard_scheduler.simulation.codec import DecodeError, decode
from batchyard_scheduler.simulation.engine import Run, Simulation
from batchyard_scheduler.simulation.recording import FORMAT, Recording, restore

_SCALE = 64  # a scenario may be this many times as large as a request


def load_scenario(file: str, config_file: str | None) -> tuple[Simulation, list[Problem]]:
    documents = read_file(file, _SCALE)
    if _is_recording(documents[0]):
        return restore(_recording(documents[0], config_file)), []
    devices = [
        each for each in documents if isinstance(each.value, dict) and each["kind"].text() in dra.TABLES
    ]
    admitted = admit_all(each for each in documents if each not in devices)
    kinds = {
        kind: [each for each in admitted if each.kind == kind]
        for kind in ("Queue", "PriorityClass", "Node", "Job", "Reservation")
    }
    warnings = warnings_of(admitted)
    given = [each.manifest for each in kinds["Queue"]]
    queues = [plain_queue(DEFAULT_QUEUE), *implied_parents(given), *given]
    policy = Policy(queues, (each.manifest for each in kinds["PriorityClass"]))
    check_tree(policy.tree, kinds["Queue"], total=None)
    simulation = Simulation(Scheduler(load_configuration(config_file).scheduler))
    simulation.cache.set_queues(map(_with_fresh_period, policy.tree.given))
    for node in kinds["Node"]:
        metadata = node.manifest["metadata"]
        metadata["labels"] = {"kubernetes.io/hostname": node.name} | metadata.get("labels", {})
        simulation.cache.set_node(Node.from_manifest(node.manifest))
        simulation.cache.set_cluster_object("readings", node.name, Readings.from_manifest(node.manifest))
    for each in devices:
        simulation.cache.set_cluster_object(*_dra_entry(each))
    simulation.cache.set_cluster_object("listed", "resource_claims", True)
    _reserve(simulation, kinds["Reservation"])
    for number, job in enumerate(kinds["Job"]):
        simulation.add(_run(job, number, policy))
    return simulation, warnings


def load_recording(file: str, config_file: str | None) -> Recording:
    document = read_file(file, _SCALE)[0]
    if not _is_recording(document):
        document.fail("is not a snapshot; `batchyard snapshot` prints one")
    return _recording(document, config_file)


def _with_fresh_period(queue: Queue) -> Queue:
    budget = queue.budget
    return replace(queue, budget=replace(budget, shift=budget.period_at(0)[0])) if budget else queue


def _reserve(simulation: Simulation, batch: list[Admitted]) -> None:
    """A simulation begins now, as far as times of day go."""
    state, zero = simulation.cache.state, datetime.now(UTC).timestamp() // 1
    for each in batch:
        reservations.check_queue(state.queues, each, [queue.name for queue in state.queues.top_down])
    planned = [reservations.for_scheduler(each.manifest, zero=zero) for each in batch]
    if risks := refusals(state, simulation.now, (), planned, {}):
        reservations.refuse(batch, risks)
    simulation.cache.set_reservations(planned)


def _dra_entry(document: Field) -> tuple[str, str, object]:
    kind, metadata = document["kind"].text(), document["metadata"]
    document["apiVersion"].required().choice(("resource.k8s.io/v1",))
    name, (table, read) = metadata["name"].required().text(), dra.TABLES[kind]
    try:
        entry = read(document.value)
    except (AttributeError, KeyError, TypeError, ValueError, StopIteration) as error:
        cause = f"it lacks the field {error}" if isinstance(error, KeyError) else str(error)
        document.fail(f"is not a valid {kind}: {cause}")
    return table, f"{metadata['namespace'].text('default')}/{name}" if "Claim" in kind else name, entry


def _is_recording(document: Field) -> bool:
    return isinstance(document.value, dict) and "format" in document.value and "kind" not in document.value


def _recording(document: Field, config_file: str | None) -> Recording:
    document["format"].required().choice((FORMAT,))
    try:
        recording: Recording = decode(Recording, document.value)
        if config_file:
            recording = replace(recording, config=load_configuration(config_file).scheduler)
        load_plugins(recording.config)
    except DecodeError as error:
        raise Invalid(Problem(str(error), document.document.source)) from None
    except LoadError as error:
        raise Invalid(Problem(f"{error}; give the server's --config", document.document.source)) from None
    return recording


def _run(admitted: Admitted, number: int, policy: Policy) -> Run:
    policy.check_queue_of(admitted, must_be_open=False)
    metadata, spec, notes = (
        admitted.manifest["metadata"],
        admitted.manifest["spec"],
        admitted.origin["metadata"]["annotations"],
    )
    if "after" in spec:
        admitted.origin["spec"]["after"].fail("is not simulated; give the annotation batchyard.io/submit-at")
    priority, may_evict = policy.rank_of(admitted)
    stored = JobState(
        UUID(int=number),
        admitted.name,
        metadata["namespace"],
        spec["queue"],
        owner_id=0,
        spec=spec,
        priority=priority,
        submitted_at=datetime.fromtimestamp(read_seconds(notes["batchyard.io/submit-at"]), UTC),
        may_evict=may_evict,
        labels=metadata.get("labels", {}),
        user=notes["batchyard.io/user"].text(),
        measured={},
        unblocked=[task["name"] for task in spec["tasks"]],
    )
    return Run(
        for_scheduler(stored)[0],
        duration=read_seconds(notes["batchyard.io/duration"], math.inf),
        stop_seconds=read_seconds(notes["batchyard.io/stop-time"]),
    )
