"""Reads how many pods an owner starts together, and how it has ended."""

from batchyard.controller.adoption.labels import SchedulingLabels, first_label
from batchyard.controller.adoption.workloads import Workload
from batchyard.jobs.state import Phase
from batchyard.manifests.field import Field, Filled

_MINIMUM_KEYS = ("batchyard.io/min-available", "scheduling.volcano.sh/group-min-member")
_ENDINGS = {
    "Complete": Phase.COMPLETED,
    "Completed": Phase.COMPLETED,
    "Succeeded": Phase.COMPLETED,
    "Failed": Phase.FAILED,
}


def read_job(job: Field) -> Workload:
    spec, status = job["spec"], job["status"]
    succeeded = status["succeeded"].integer() + len(status["uncountedTerminatedPods"]["succeeded"].items())
    settled = succeeded + _count_indexes(status["failedIndexes"].text())
    if succeeded and not spec["completions"]:  # a work queue makes no pod after its first success
        settled = max(settled, _width(spec))
    return _owner(job, Workload(minimum=_width(spec), settled={"": settled}))


def read_job_set(job_set: Field) -> Workload:
    spec = job_set["spec"]
    is_in_order = spec["startupPolicy"]["startupPolicyOrder"].text() == "InOrder"
    first: dict[str, int] = {}
    later: dict[str, int] = {}
    widths = {}
    for each in spec["replicatedJobs"].items():
        role = each["name"].text()
        widths[role] = _width(each["template"]["spec"])
        is_later = each["dependsOn"].items() or (is_in_order and first)
        (later if is_later else first)[role] = each["replicas"].integer(1) * widths[role]
    settled = {
        each["name"].text(): each["succeeded"].integer() * widths.get(each["name"].text(), 0)
        for each in job_set["status"]["replicatedJobsStatus"].items()
    }
    return _owner(job_set, _of_roles(first)._replace(later_roles=later, settled=settled, widths=widths))


def read_kubeflow_job(job: Field) -> Workload:
    spec = job["spec"]
    roles = {
        role.lower(): each["replicas"].integer(1)
        for key, replicas in spec.entries()
        if key.endswith("ReplicaSpecs")
        for role, each in replicas.entries()
    }
    if (least := spec["elasticPolicy"]["minReplicas"]) and "worker" in roles:
        roles["worker"] = min(roles["worker"], least.integer())
    later = {}
    if spec["launcherCreationPolicy"].text() == "WaitForWorkersReady" and "launcher" in roles:
        later["launcher"] = roles.pop("launcher")
    policy, workload = spec["runPolicy"]["schedulingPolicy"], _of_roles(roles)
    return _owner(
        job,
        workload._replace(
            minimum=min(policy["minAvailable"].integer(workload.minimum), workload.minimum),
            later_roles={} if policy["minAvailable"] else later,
            settled={
                role.lower(): each["succeeded"].integer()
                for role, each in job["status"]["replicaStatuses"].entries()
            },
            labels=SchedulingLabels(
                queue=policy["queue"].text(), priority_class=policy["priorityClass"].text()
            ),
        ),
    )


def read_ray_cluster(cluster: Field) -> Workload:
    spec = cluster["spec"]
    roles = {"head": 1}
    for group in spec["workerGroupSpecs"].items():
        replicas = group["minReplicas"].integer()
        if not spec["enableInTreeAutoscaling"].boolean():
            replicas = max(replicas, group["replicas"].integer())
            replicas = min(replicas, group["maxReplicas"].integer(replicas))
        if not group["suspend"].boolean():
            roles[group["groupName"].text().lower()] = replicas * group["numOfHosts"].integer(1)
    return _owner(cluster, _of_roles(roles))


def _of_roles(roles: dict[str, int]) -> Workload:
    return Workload(minimum=sum(roles.values()), role_minimums=roles)


def _owner(item: Field, workload: Workload) -> Workload:
    """Adds what all owners have."""
    for key in _MINIMUM_KEYS:
        if text := first_label(item["metadata"], [key]):
            wanted = item["metadata"]["annotations"][key].holding(Filled(text)).integer(low=1)
            # More than it makes at once would wait for ever.
            workload = workload._replace(minimum=min(wanted, workload.minimum), later_roles={})
            break
    for each in item["status"]["conditions"].items():
        if each["status"].value == "True" and (phase := _ENDINGS.get(each["type"].text())):
            workload = workload._replace(outcome=(phase, each["message"].text() or each["reason"].text()))
    return workload._replace(is_owner=True)


def _width(job_spec: Field) -> int:
    parallelism = job_spec["parallelism"].integer(1)
    return min(parallelism, job_spec["completions"].integer(parallelism))


def _count_indexes(ranges: str) -> int:
    """Such as `1,3-5`."""
    ends = (each.split("-") for each in ranges.split(",") if each)
    return sum(int(each[-1]) - int(each[0]) + 1 for each in ends)
