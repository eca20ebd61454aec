"""What a queue or a priority class must be in itself. `tree_rules` checks queues against each other."""

import re
from collections.abc import Iterable
from typing import Final

from batchyard.manifests.durations import read_seconds, read_zone
from batchyard.manifests.field import INT32_MAX, Field
from batchyard.manifests.kinds import API_VERSION
from batchyard.manifests.metadata import MAX_LABEL, dns_subdomain, read_labels, read_metadata
from batchyard.manifests.model import PreemptionPolicy
from batchyard.manifests.quantities import check_resource_name, read_quantities, read_quota
from batchyard.queues.foreign import from_kai, hierarchy_of
from batchyard.queues.pools import POOL_FIELDS, read_affinity
from batchyard.queues.rules import read_access
from batchyard.queues.spec import BudgetSpec, IdleGpus, PriorityClassManifest, QueueManifest, QueueSpec
from batchyard_scheduler.model.budget import PERIODS
from batchyard_scheduler.model.quantity import is_bytes

DEFAULT_QUEUE = "default"
JOB_LIMITS: Final = ("maxRunningJobs", "maxRunningJobsPerUser", "maxWaitingJobs", "maxWaitingJobsPerUser")
_RUNTIMES: Final = ("minRuntime", "preemptMinRuntime", "reclaimMinRuntime")
_NOT_ACTED_ON = ("dequeueStrategy", "type", "extendClusters")
# A ResourceQuota's and Volcano's names for claims, devices and objects.
_NEVER_REQUESTED = re.compile(
    r"^(storage$|deviceclass/|count/|requests\.|limits\.)|\.(resource|storage)\.k8s\.io/"
)
_FEW_BYTES = re.compile(r"[1-9][0-9]{0,5}(\.[0-9]{1,9})?")
_MAX_WEIGHT = 65535


def queue_name(field: Field, default: str = "") -> str:
    return dns_subdomain(field, default, MAX_LABEL)  # a queue's name becomes a label's value


def plain_queue(name: str) -> QueueManifest:
    return admit_queue(Field({"metadata": {"name": name}}))


def admit_queue(manifest: Field) -> QueueManifest:
    manifest.only("apiVersion", "kind", "metadata", "spec", "status")
    metadata, is_kais = manifest["metadata"], manifest["apiVersion"].text().startswith("scheduling.run.ai/")
    spec = _read_spec(from_kai(manifest["spec"]) if is_kais else manifest["spec"])
    if levels := hierarchy_of(metadata):
        for name, _ in levels[:-1]:
            queue_name(metadata["annotations"]["volcano.sh/hierarchy"].holding(name))
        spec["weight"] = levels[-1][1]
        if len(levels) > 1:
            spec["parent"] = levels[-2][0]
    name = queue_name(metadata["name"])
    for key, note in metadata["annotations"].entries():
        if key.partition("/")[0].endswith(("volcano.sh", "kai.scheduler")) and "/hierarchy" not in key:
            note.warn("has no effect: Batchyard does not act on this annotation")
    return {
        "apiVersion": API_VERSION,
        "kind": "Queue",
        "metadata": read_metadata(metadata, name),
        "spec": spec,
    }


def implied_parents(queues: Iterable[QueueManifest]) -> list[QueueManifest]:
    """The inner queues that Volcano's hierarchy annotations name, and that are not among these."""
    queues, parents = list(queues), {}
    for queue in queues:
        above: dict[str, str] = {}
        for name, weight in hierarchy_of(Field(queue["metadata"]))[:-1]:
            parents[name] = admit_queue(
                Field({"metadata": {"name": name}, "spec": {"weight": weight} | above})
            )
            above = {"parent": name}
    given = {queue["metadata"]["name"] for queue in queues}
    return [manifest for name, manifest in parents.items() if name not in given]


def admit_priority_class(manifest: Field) -> PriorityClassManifest:
    manifest.only(
        "apiVersion",
        "kind",
        "metadata",
        "value",
        "globalDefault",
        "description",
        "preemptionPolicy",
        "status",
    )
    return {
        "apiVersion": API_VERSION,
        "kind": "PriorityClass",
        "metadata": read_metadata(manifest["metadata"], dns_subdomain(manifest["metadata"]["name"])),
        "value": manifest["value"].required().integer(low=-INT32_MAX - 1),
        "globalDefault": manifest["globalDefault"].boolean(),
        "preemptionPolicy": preemption_policy(manifest["preemptionPolicy"]),
        "description": manifest["description"].text(),
    }


def preemption_policy(field: Field) -> PreemptionPolicy:
    return field.choice(("PreemptLowerPriority", "Never"), "PreemptLowerPriority")


def _read_spec(spec: Field) -> QueueSpec:
    quotas = ("capability", "guarantee", "deserved")
    spec.only(
        *quotas,
        "parent",
        "weight",
        "priority",
        "reclaimable",
        "state",
        "access",
        "idleGpus",
        "budget",
        *POOL_FIELDS,
        *JOB_LIMITS,
        *_RUNTIMES,
        *_NOT_ACTED_ON,
    )
    spec.warn_of(_NOT_ACTED_ON)
    guarantee = spec["guarantee"]
    if "resource" in dict(guarantee.entries()):  # Volcano's form
        guarantee = guarantee.only("resource")["resource"]
    for quota in (spec["capability"], guarantee, spec["deserved"]):
        for resource, amount in quota.entries():
            if _NEVER_REQUESTED.search(resource):
                amount.warn("has no effect: a quota counts what containers request, by the same name")
            elif is_bytes(resource) and _FEW_BYTES.fullmatch(text := str(amount.value).strip()):
                amount.warn(f"{text} is {text} bytes; did you mean {text}Gi?")
    result: QueueSpec = {
        "capability": read_quota(spec["capability"]),
        "guarantee": read_quota(guarantee),
        "deserved": read_quota(spec["deserved"], may_be_unlimited=True),
        "weight": _read_weight(spec["weight"]),
        "priority": spec["priority"].integer(low=-INT32_MAX),
        "reclaimable": spec["reclaimable"].boolean(True),
        "state": "Open"
        if spec["state"].choice(("Open", "Closing", "Closed"), "Open") == "Open"
        else "Closed",
    }
    if spec["parent"].text():
        result["parent"] = queue_name(spec["parent"])
    if spec["access"]:
        result["access"] = read_access(spec["access"])
    if spec["idleGpus"]:
        result["idleGpus"] = _read_idle_gpus(spec["idleGpus"].only("warnAfter", "suspendAfter"))
    if spec["budget"]:
        result["budget"] = _read_budget(spec["budget"])
    affinity = read_affinity(spec["affinity"])
    if selector := read_labels(spec["nodeSelector"]):
        result["nodeSelector"] = selector
    if affinity:
        result["affinity"] = affinity
    for limit in JOB_LIMITS:
        if spec[limit]:
            result[limit] = spec[limit].integer()
    for runtime in _RUNTIMES:
        if spec[runtime]:
            result[runtime] = read_seconds(spec[runtime])
    return result


def _read_idle_gpus(field: Field) -> IdleGpus:
    if not field["suspendAfter"]:
        return {"warnAfter": read_seconds(field["warnAfter"].required())}
    suspend_after = read_seconds(field["suspendAfter"])
    warn_after = read_seconds(field["warnAfter"], suspend_after / 2)
    if not 0 < warn_after < suspend_after:
        field["suspendAfter"].fail("must be longer than warnAfter, and that above 0: a warning comes first")
    return {"warnAfter": warn_after, "suspendAfter": suspend_after}


def _read_budget(field: Field) -> BudgetSpec:
    field.only("period", "hours", "hoursPerUser", "timeZone", "whenSpent")
    budget: BudgetSpec = {
        "period": field["period"].required().choice(PERIODS),
        "hours": read_quantities(field["hours"]),
    }
    if per_user := read_quantities(field["hoursPerUser"]):
        budget["hoursPerUser"] = per_user
    elif not budget["hours"]:
        field["hours"].fail("must name a resource, as in {nvidia.com/gpu: 5000}, unless hoursPerUser does")
    if field["timeZone"].text():
        budget["timeZone"] = read_zone(field["timeZone"])
    if field["whenSpent"].choice(("Wait", "UseIdle"), "Wait") == "UseIdle":
        budget["whenSpent"] = "UseIdle"
    return budget


def _read_weight(field: Field) -> int | dict[str, int]:
    if not isinstance(field.value, dict):
        return field.integer(1, high=_MAX_WEIGHT)
    for name, entry in field.entries():
        check_resource_name(entry, name)
    return {name: entry.integer(1, high=_MAX_WEIGHT) for name, entry in field.entries()}
