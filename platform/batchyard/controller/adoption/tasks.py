"""An adopted job's spec follows its pods: each shape of pod is a task."""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import count
from typing import NamedTuple, cast

from batchyard.cluster.observed import ENDED, ObservedPod
from batchyard.controller.adoption.external_pods import ExternalPod
from batchyard.controller.adoption.pod_grouper import Source
from batchyard.controller.adoption.workloads import Workload
from batchyard.jobs.spec import (
    AdoptedJobSpec,
    AdoptedTaskSpec,
    TopologySpec,
)
from batchyard.jobs.state import JobState
from batchyard_scheduler.model.reason import Reason


class GroupOwner(NamedTuple):
    """What made a PodGroup, such as an MPIJob."""

    source: Source
    is_listed: bool
    workload: Workload | None  # None if it is gone, or may not be read


class ObservedGroup(NamedTuple):
    """What the cluster holds of one adopted job."""

    pods: Mapping[str, ObservedPod]  # by uid
    workload: Workload | None = None
    is_complete: bool = True  # if not, its workload may be there unseen
    succeeded: Mapping[str, int] = {}  # its group's pods by role, whichever job they ran in
    rejection: Reason | None = None  # why some pod of its group may not join it
    owner: GroupOwner | None = None


def external_of(pod: ObservedPod) -> ExternalPod:
    assert isinstance(pod.external, ExternalPod)
    return pod.external


def unplaced(job: JobState, group: ObservedGroup) -> list[ObservedPod]:
    """The job's pods that have no row, in natural order: worker-2 before worker-10."""
    placed = {row.uid for row in job.pods.values() if not row.gone}
    pods = [pod for pod in group.pods.values() if pod.uid not in placed and is_alive(pod)]
    return sorted(pods, key=lambda pod: (len(pod.ref.name), pod.ref.name))


def running_pods(job: JobState) -> Counter[str]:
    """Counts the running and starting pods of each task."""
    return Counter(row.task for row in job.pods.values() if row.is_staying and row.holds_space)


def is_alive(pod: ObservedPod) -> bool:
    return not (pod.deleted or pod.terminating or pod.report.phase in ENDED)


def follow_shapes(job: JobState, pods: list[ObservedPod]) -> dict[str, AdoptedTaskSpec]:
    """Gives the job a fresh spec with a task for each of these pods, and returns the tasks by digest."""
    used, wanted = {row.task for row in job.pods.values()}, {external_of(pod).digest for pod in pods}
    tasks = {
        task["digest"]: task.copy()
        for task in job.adopted_spec["tasks"]
        if task["name"] in used or task["digest"] in wanted
    }
    names, numbers = {task["name"] for task in tasks.values()}, count(2)
    for external in map(external_of, pods):
        if external.digest not in tasks:
            name = stem = re.sub("[^a-z0-9]+", "-", external.role)[:50].strip("-") or "main"
            while name in names:
                name = f"{stem}-{next(numbers)}"
            names.add(name)
            named = external.task | {"name": name, "digest": external.digest, "minAvailable": 0}
            tasks[external.digest] = cast(AdoptedTaskSpec, named)  # the counts follow
    pod_ids = {(row.task, row.uid) for row in job.pods.values()}
    pod_ids |= {(tasks[external_of(pod).digest]["name"], pod.uid) for pod in pods}
    replicas = Counter(task for task, _ in pod_ids)
    for task in tasks.values():
        task |= {"replicas": replicas[task["name"]], "vacancies": 0}
    job.adopted_spec = job.adopted_spec | {"tasks": list(tasks.values())}
    return tasks


def follow_minimums(
    job: JobState, group: ObservedGroup, offered: Counter[str], was_running: bool
) -> Reason | None:
    """Sets what must still run together. `offered` has the pods, by task, that run or could be placed."""
    workload, tasks = group.workload or Workload(), job.adopted_spec["tasks"]
    # A gang that is scaled up must not count as broken, or it would be evicted for lack of room.
    size = (
        min(workload.minimum, job.adopted_spec.get("gangSize", workload.minimum))
        if was_running
        else workload.minimum
    )
    by_role: Counter[str] = Counter()
    for task in tasks:
        by_role[task["role"]] += offered[task["name"]]
    done = Counter(workload.settled) | Counter(group.succeeded)
    begun = {role: pods for role, pods in workload.later_roles.items() if by_role[role] or done[role]}
    ended = max(sum(workload.settled.values()), sum(group.succeeded.values()))
    minimum = 1 if workload.outcome else max(1, size + sum(begun.values()) - ended)
    wanted = Counter({**workload.role_minimums, **begun}) - done
    if workload.is_owner:  # an owner's pods may carry their roles in labels that we do not know
        wanted = Counter({role: pods for role, pods in wanted.items() if by_role[role]})
    if wanted.total() > minimum:
        wanted.clear()
    job.adopted_spec |= {"minAvailable": minimum, "gangSize": size}
    _share_out(job, wanted, offered)
    if offered.total() < minimum:
        message = f"{offered.total()} of the {minimum} pods that must start together exist"
        return Reason("AwaitingPods", message)
    for role in wanted - by_role:
        message = f"{by_role[role]} of the {wanted[role]} pods of task {role} that must start together exist"
        return Reason("AwaitingPods", message)
    return None


def follow_topology(job: JobState, group: ObservedGroup, offered: Counter[str]) -> Reason | None:
    workload = group.workload or Workload()
    asked = (workload.labels, *(external_of(pod).labels for pod in group.pods.values()))
    _set_topology(job.adopted_spec, next((each.topology for each in asked if each.topology), TopologySpec()))
    confined: set[str] = set()
    for task in job.adopted_spec["tasks"]:
        _set_topology(task, levels := workload.role_topologies.get(role := task["role"], {}))
        if "required" in levels and offered[task["name"]]:
            if role in confined:
                message = (
                    f"the pods of subgroup {role} differ, so they cannot be kept to one {levels['required']}"
                )
                return Reason("Unsupported", message)
            confined.add(role)
    return None


def _share_out(job: JobState, wanted: Counter[str], offered: Counter[str]) -> None:
    """A role may have several shapes. The pods that it has running count first."""
    left, tasks = wanted.copy(), job.adopted_spec["tasks"]
    running = running_pods(job)
    for task in tasks:
        task["minAvailable"] = 0
    for pods in (running, offered - running):
        for task in tasks:
            share = min(left[task["role"]], pods[task["name"]])
            task["minAvailable"] += share
            left[task["role"]] -= share


def _set_topology(spec: AdoptedJobSpec | AdoptedTaskSpec, levels: TopologySpec) -> None:
    spec.pop("topology", None)
    if levels:
        spec["topology"] = levels.copy()
