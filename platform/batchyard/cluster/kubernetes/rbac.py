"""All that Batchyard asks of the API server. `doctor` checks this table, and the Helm chart grants it."""

from typing import NamedTuple

from batchyard.cluster.autoscalers import STATUS_CONFIG_MAP
from batchyard.cluster.kinds import KINDS, VOLCANO_KINDS, VOLCANO_LEASE
from batchyard.manifests.crds import DEFINITIONS, GROUP


class Permission(NamedTuple):
    verb: str
    group: str
    resource: str  # such as pods/log
    name: str = ""  # of the one object that it is for


class Feature(NamedTuple):
    purpose: str
    cluster_wide: tuple[Permission, ...] = ()
    in_job_namespaces: tuple[Permission, ...] = ()
    in_placeholder_namespace: tuple[Permission, ...] = ()
    in_secret_namespace: tuple[Permission, ...] = ()


def _may(verbs: str, resources: str, group: str = "") -> tuple[Permission, ...]:
    return tuple(Permission(verb, group, each) for each in resources.split() for verb in verbs.split())


def _to_serve(kind: str) -> tuple[Permission, ...]:
    group, _, plural = kind.split("/")
    return (
        *_may("list watch", plural, group),
        *(() if plural == "commands" else _may("patch", f"{plural}/status", group)),
        Permission("get", "apiextensions.k8s.io", "customresourcedefinitions", f"{plural}.{group}"),
    )


_WORKLOADS = tuple(
    dict.fromkeys(
        permission
        for kind, watched in KINDS.items()
        if watched.is_on_demand
        for permission in _may("list watch", kind.split("/")[2], kind.split("/")[0])
    )
)
_DRA = "resource.k8s.io"
_OWN_PLURALS = [each.plural for each in DEFINITIONS.values()]

CORE = Feature(
    "running jobs",
    (
        *_may("list watch", "nodes pods events namespaces"),
        *_may("list watch", "poddisruptionbudgets", "policy"),
        Permission("get", "", "namespaces", "kube-system"),
    ),
    (
        *_may("create get patch delete", "pods"),
        *_may("create", "pods/binding pods/eviction"),
        *_may("get", "pods/log persistentvolumeclaims"),
        *_may("list", "resourcequotas"),
    ),
)

# By their keys under `rbac` in the chart's values.
OPTIONAL = {
    "jobPlugins": Feature(
        "job plugins, such as svc, ssh and pytorch, and jobs' own ConfigMaps",
        in_job_namespaces=(
            *_may("create get patch delete", "services configmaps secrets"),
            *_may("create get patch delete", "networkpolicies", "networking.k8s.io"),
        ),
    ),
    # A WebSocket is opened with GET, and Kubernetes 1.35 asks for `create` as well.
    "exec": Feature("code, artifacts, exec and cp", in_job_namespaces=_may("get create", "pods/exec")),
    "portForward": Feature("port forwarding", in_job_namespaces=_may("get create", "pods/portforward")),
    "userSecrets": Feature(
        "users' own secrets",
        in_job_namespaces=_may("create get patch delete", "secrets"),
        in_secret_namespace=_may("create get update delete", "secrets"),
    ),
    "volumes": Feature(
        "volumes",
        (
            *_may("list watch", "persistentvolumeclaims"),
            *_may("get list watch patch", "persistentvolumes"),
            *_may("list watch", "storageclasses csinodes", "storage.k8s.io"),
            *_may("get", "nodes"),
        ),
        _may("create patch delete", "persistentvolumeclaims"),
    ),
    "devices": Feature(
        "DRA claims",
        _may("list watch", "deviceclasses resourceslices resourceclaims resourceclaimtemplates", _DRA)
        + _may("get", "deviceclasses", _DRA)
        # From Kubernetes 1.36, writing an allocation needs this too, in the whole cluster.
        + _may("update", "resourceclaims/binding", _DRA),
        (
            *_may("create get patch delete", "resourceclaims", _DRA),
            *_may("update", "resourceclaims/status", _DRA),
            *_may("get", "resourceclaimtemplates", _DRA),
        ),
    ),
    "podDetails": Feature(
        "pods' priority classes and eviction events",
        _may("list watch", "priorityclasses", "scheduling.k8s.io"),
        _may("create", "events"),
    ),
    "autoscaling": Feature(
        "autoscaling",
        (Permission("list", "", "configmaps", STATUS_CONFIG_MAP),),
        in_placeholder_namespace=(*_may("create delete", "pods"), *_may("patch", "pods/status")),
    ),
    "releasePods": Feature(
        "releasing pods in a namespace that is deleted or no longer granted", _may("patch", "pods/status")
    ),
    "numa": Feature("NUMA placement", _may("list watch", "noderesourcetopologies", "topology.node.k8s.io")),
    "utilisation": Feature("live utilisation", _may("patch", "nodes")),
    "operators": Feature(
        "other operators' pods", _WORKLOADS, (*_may("create", "events"), *_may("patch", "pods/status"))
    ),
    "objects": Feature(
        "custom resources",
        (
            *_may("list watch", " ".join(_OWN_PLURALS), GROUP),
            *_may("patch", " ".join(f"{each}/status" for each in _OWN_PLURALS), GROUP),
            *(
                Permission("get", "apiextensions.k8s.io", "customresourcedefinitions", f"{each}.{GROUP}")
                for each in _OWN_PLURALS
            ),
            *_may("create", "events"),
        ),
    ),
    "volcano": Feature(
        "standing in for Volcano", _may("patch", "podgroups podgroups/status", "scheduling.volcano.sh")
    ),
    "volcanoObjects": Feature(
        "serving Volcano's objects",
        (
            *(each for kind in VOLCANO_KINDS.values() for each in _to_serve(kind)),
            *_may("get", "jobs", "batch.volcano.sh"),
            *_may("get", "queues", "scheduling.volcano.sh"),
            *_may("delete", "commands", "bus.volcano.sh"),
            *_may("create", "events"),
            Permission("list", "coordination.k8s.io", "leases", VOLCANO_LEASE),
        ),
        _may("delete", "jobs", "batch.volcano.sh"),
    ),
}
