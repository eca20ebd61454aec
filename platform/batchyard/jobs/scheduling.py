"""A stored job as the scheduler sees it."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from hashlib import blake2b
from typing import Any

from batchyard.cluster.pod_spec import grace_seconds
from batchyard.core.encoding import dump_json
from batchyard.jobs import state
from batchyard.jobs.devices import uses_of
from batchyard.jobs.lifecycle import gates
from batchyard.jobs.lifecycle.dependencies import hidden_tasks
from batchyard.jobs.pods.manifest import claim_volumes, own_claims, task_labels
from batchyard.jobs.pods.metric_terms import with_metrics_of
from batchyard.jobs.spec import JobSpec, TaskSpec
from batchyard.queues.rules import is_critical
from batchyard_scheduler.model.job import Job, Pod, SchedulingState, Task
from batchyard_scheduler.model.shape import PodShape
from batchyard_scheduler.model.storage import NOT_PROVISIONED
from batchyard_scheduler.model.topology import Topology
from batchyard_scheduler.model.volumes import pod_volumes, with_templates

_SHAPES_KEPT = 4096

_shapes: dict[bytes, PodShape] = {}


def for_scheduler(job: state.JobState) -> tuple[Job, list[Pod]]:
    seen = _adopted(job) if job.source else _gated(job) if gates.unplaced(job) else _job(job)
    pods = [
        Pod(
            pod.id.hex,
            pod.node,
            pod.request,
            seen.id,
            pod.task,
            _state(pod),
            pod.index,
            _seconds(pod.protected_until) or 0.0,
            _seconds(pod.stuck_since) or 0.0,
            devices=uses_of(pod.devices),
        )
        for pod in job.pods.values()
        if pod.holds_space
    ]
    pods += [
        Pod(
            f"{job.id.hex}-{number}",
            node,
            given[0] if given else seen.task(task).shape.request,
            seen.id,
            task,
            SchedulingState.NOMINATED,
            devices=uses_of(given[1] if given else None),
        )
        for number, (task, node, *given) in enumerate(job.nominations)
    ]
    return seen, pods


def _job(job: state.JobState) -> Job:
    ended = [pod.task for pod in job.pods.values() if pod.has_ended and pod.is_member]
    templates = [task["template"]["spec"] for task in job.spec["tasks"]]
    hidden = hidden_tasks(job)
    visible = [task for task in job.spec["tasks"] if task["name"] not in hidden]
    classes = [each.get("priorityClassName") for each in (job.spec, *templates)]
    return Job(
        id=str(job.id),
        name=job.name,
        queue=job.queue,
        tasks=tuple(
            Task(
                task["name"],
                _shape(job, task),
                task["replicas"] if task["name"] not in hidden else 0,
                task["minAvailable"],
                finished=ended.count(task["name"]),
                labels=task_labels(job, task),
                topology=_topology(task),
            )
            for task in job.spec["tasks"]
        ),
        min_available=max(1, min(job.spec["minAvailable"], sum(task["replicas"] for task in visible))),
        user=job.user,
        priority=job.priority,
        submitted_at=(job.queued_at or job.submitted_at).timestamp(),
        placeable=job.wants_pods and job.measured is not None,
        namespace=job.namespace,
        labels=job.labels,
        time_limit=job.spec.get("activeDeadlineSeconds"),
        preemptible=job.spec.get("preemptible", True),
        critical=is_critical(job.namespace, job.priority, classes),
        may_evict=job.may_evict and all(each.get("preemptionPolicy") != "Never" for each in templates),
        movable=job.spec.get("movable", False),
        refused_by=tuple(pod.node for pod in suspects(job)),
        evictions=_lost_runs(job),
        waiting_since=_seconds(job.waiting_since or _end_of_earlier_run(job)),
        running_since=_seconds(job.running_since),
        permit_until=_seconds(job.permit_until),
        topology=_topology(job.spec),
        gpu_models=tuple(job.spec.get("gpuModels", ())),
        grace_seconds=max(map(grace_seconds, templates), default=0),
    )


def _gated(job: state.JobState) -> Job:
    """While some pods have no node, only those can be placed, once enough of them are ungated."""
    seen, ready = _job(job), gates.ready_pods(job)
    if not ready:
        return replace(seen, placeable=False)
    staying = Counter(pod.task for pod in job.pods.values() if pod.is_staying)
    tasks = []
    for task in seen.tasks:
        parts = {name: pods for name, pods in ready.items() if state.task_of(name) == task.name}
        whole = replace(task, replicas=min(task.replicas, staying[task.name]))
        for name, pods in parts.items():
            shape = _read_shape(job, job.task(name), pods[0].ungated_spec)
            if name == task.name:
                whole = replace(whole, shape=shape, replicas=whole.replicas + len(pods))
            else:
                share = min(len(pods), max(0, whole.min_available - whole.replicas))
                whole = replace(whole, min_available=whole.min_available - share)
                tasks.append(Task(name, shape, len(pods), share, labels=task.labels, topology=task.topology))
        tasks.append(whole)
    return replace(seen, tasks=tuple(tasks), is_gated=True)


def _adopted(job: state.JobState) -> Job:
    """Only the pods that run or can be placed count. Its minimums allow for those that have ended."""
    seen, holding = _job(job), [pod for pod in job.pods.values() if pod.holds_space]
    replicas = job.vacancies() + Counter(pod.task for pod in holding if pod.is_staying)
    in_use = {*replicas, *(pod.task for pod in holding)}
    tasks = (
        replace(
            task,
            shape=_with_own_claims(task.shape, stored["template"]),
            replicas=replicas[task.name],
            min_available=min(task.min_available, replicas[task.name]),
            finished=0,
            labels=stored["template"]["metadata"]["labels"],
        )
        for task, stored in zip(seen.tasks, job.spec["tasks"], strict=True)
        if task.name in in_use
    )
    # A gang is not broken by the lack of pods that its operator has yet to make.
    return replace(
        seen,
        is_adopted=True,
        tasks=tuple(tasks),
        min_available=max(1, min(job.spec["minAvailable"], replicas.total())),
    )


def _with_own_claims(shape: PodShape, template: dict[str, Any]) -> PodShape:
    name = template["metadata"].get("name")
    return replace(shape, volumes=pod_volumes(template["spec"], name)) if name else shape


def suspects(job: state.JobState) -> list[state.PodState]:
    """The pods whose nodes may be at fault: those rejected, and the first of each placement to fail."""
    rejected, firsts = [], dict[int, state.PodState]()
    for pod in job.pods.values():
        if pod.fate:
            rejected += [pod] * _is_its_nodes_fault(pod)
        elif pod.phase == state.PodPhase.FAILED and pod.finished_at and not (pod.eviction or pod.stop_cause):
            first = firsts.setdefault(pod.placement, pod)
            if first.finished_at and pod.finished_at < first.finished_at:
                firsts[pod.placement] = pod
    return [*rejected, *firsts.values()]


def _lost_runs(job: state.JobState) -> int:
    """The evictions that left none of the job's pods, unlike those of spare ones."""
    if not job.evictions or job.replicas <= job.spec["minAvailable"]:
        return job.evictions
    pods = job.pods.values()
    times = {pod.eviction: pod.dismissed_at for pod in pods if pod.eviction and pod.dismissed_at}

    def outlived(pod: state.PodState, at: datetime) -> bool:
        return pod.placed_at < at < (pod.dismissed_at or pod.finished_at or datetime.max.replace(tzinfo=UTC))

    return sum(
        not any(pod.eviction != eviction and outlived(pod, at) for pod in pods)
        for eviction, at in times.items()
    )


def _end_of_earlier_run(job: state.JobState) -> datetime | None:
    """When the wait for the present run began, if that is not the job's first."""
    if (began := job.running_since) is None or job.placements < 2:
        return None
    ends = (pod.dismissed_at for pod in job.pods.values() if pod.dismissed_at and pod.dismissed_at <= began)
    return max(ends, default=None)


def _is_its_nodes_fault(pod: state.PodState) -> bool:
    return pod.fate == state.Disruption.REFUSED and bool(
        pod.node and (pod.uid or NOT_PROVISIONED in pod.message)
    )


def _state(pod: state.PodState) -> SchedulingState:
    if pod.stuck_since:
        return SchedulingState.STUCK
    if pod.is_staying:
        return SchedulingState.ACTIVE
    # Whether another operator's new pod may run beside an old one is that operator's business.
    return (
        SchedulingState.EVICTED
        if pod.eviction or (pod.started_at and not pod.name)
        else SchedulingState.TERMINATING
    )


def _shape(job: state.JobState, task: TaskSpec) -> PodShape:
    """Like tasks share one, which saves a large backlog most of its memory and of its loading time."""
    if job.spec["volumes"]:
        return _read_shape(job, task)
    parts = task["template"]["spec"], (job.measured or {}).get(task["name"]), task.get("topologyPolicy")
    key = blake2b(dump_json(parts, option=0), digest_size=16).digest()
    if (shape := _shapes.get(key)) is None:
        if len(_shapes) >= _SHAPES_KEPT:
            _shapes.clear()
        shape = _shapes[key] = _read_shape(job, task)
    return shape


def _read_shape(job: state.JobState, task: TaskSpec, ungated: dict[str, Any] | None = None) -> PodShape:
    spec = task["template"]["spec"]
    if claims := claim_volumes(job):
        spec = spec | {"volumes": [*spec.get("volumes", ()), *claims.values()]}
    shape = PodShape.from_spec(spec)
    if measured := (job.measured or {}).get(task["name"]):
        if changed := measured["spec"] | (ungated or {}):
            shape = with_metrics_of(shape, PodShape.from_spec(spec | changed))
        shape = shape.resized(measured["request"], shape.device_request)
    if claims:
        shape = replace(shape, volumes=with_templates(shape.volumes, own_claims(job)))
    return replace(shape, numa_policy=task["topologyPolicy"]) if "topologyPolicy" in task else shape


def _topology(spec: JobSpec | TaskSpec) -> Topology | None:
    return Topology(**spec["topology"]) if "topology" in spec else None


def _seconds(time: datetime | None) -> float | None:
    return time.timestamp() if time else None
