"""Reads the PodGroups of Volcano, KAI and coscheduling."""

from batchyard.cluster.interface import Object
from batchyard.controller.adoption.labels import SchedulingLabels
from batchyard.controller.adoption.workloads import GroupStatus, Workload
from batchyard.jobs.admission.topology import read_topology
from batchyard.jobs.spec import TopologySpec
from batchyard.manifests.field import Field
from batchyard.queues.admission import DEFAULT_QUEUE


def read_coscheduling_group(group: Field) -> Workload:
    return Workload(minimum=group["spec"]["minMember"].integer(1))


def read_volcano_group(group: Field) -> Workload:
    spec = group["spec"]
    if spec["subGroupPolicy"].items():
        spec["subGroupPolicy"].fail("is not supported: give each part a PodGroup of its own")
    queue = spec["queue"].text()
    return Workload(
        minimum=spec["minMember"].integer(1),
        role_minimums={role.lower(): each.integer() for role, each in spec["minTaskMember"].entries()},
        labels=SchedulingLabels(
            queue="" if queue == DEFAULT_QUEUE else queue,  # the CRD's default, so not a choice
            priority_class=spec["priorityClassName"].text(),
            topology=read_topology(spec, Field({})),
        ),
    )


def read_volcano_status(status: Object) -> GroupStatus:
    counts = (status.get(key, 0) for key in ("running", "succeeded", "failed"))
    last = (status.get("conditions") or [{}])[-1]
    return GroupStatus._make([status.get("phase") or "Pending", *counts, last.get("reason", "")])


def read_kai_group(group: Field) -> Workload:
    spec = group["spec"]
    parts = {each["name"].required().text().lower(): each for each in spec["subGroups"].items()}
    for each in (spec, *parts.values()):
        if each["minSubGroup"]:
            each["minSubGroup"].fail("is not supported: use minMember")
    for parent in {each["parent"].text().lower() for each in parts.values()} & parts.keys():
        if "required" in _kai_topology(part := parts.pop(parent)):
            part["topologyConstraint"].fail("can be required only of a subgroup that has none below it")
    minimums = {role: each["minMember"].integer() for role, each in parts.items()}
    return Workload(
        minimum=max(spec["minMember"].integer(1), sum(minimums.values())),
        role_minimums=minimums,
        role_topologies={role: levels for role, each in parts.items() if (levels := _kai_topology(each))},
        labels=SchedulingLabels(
            queue=spec["queue"].text(),
            priority_class=spec["priorityClassName"].text(),
            topology=_kai_topology(spec),
            is_unpreemptible=spec["preemptibility"].text() == "non-preemptible",
        ),
    )


def _kai_topology(holder: Field) -> TopologySpec:
    constraint = holder["topologyConstraint"]
    levels: TopologySpec = {}
    for mode in ("required", "preferred"):
        if level := constraint[f"{mode}TopologyLevel"].text():
            levels[mode] = level
    return levels
