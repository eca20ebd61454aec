"""A queue's `access`: what its jobs may use. Pods are created by Batchyard, so RBAC cannot limit them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from batchyard.manifests.durations import read_seconds
from batchyard.manifests.field import INT32_MAX, Field
from batchyard.manifests.metadata import dns_label, dns_subdomain
from batchyard.queues.spec import QueueAccess

ANY = "*"
SHARED_NAMESPACE = "default"  # every queue allows it unless told otherwise, so it is no team's own
# Any of these makes a job critical: it is never evicted, whatever its queue's share.
CRITICAL_NAMESPACE = "kube-system"
CRITICAL_CLASSES = ("system-cluster-critical", "system-node-critical")
CRITICAL_PRIORITY = 2_000_000_000
PRIVILEGES = {
    "privileged": "privileged containers",
    "hostNamespaces": "the host's namespaces",
    "hostPath": "hostPath volumes",
    "capabilities": "added capabilities",
    "nodeName": "a preset nodeName",
    "reservedLabels": "Batchyard's own labels",
    "criticalPriority": "critical jobs, which are never evicted",
    "adminAccess": "admin access to devices, in DRA claims",
    "localProcesses": "processes on the server's machine",
}


class Rules(NamedTuple):
    open_to_all: bool = False
    namespaces: tuple[str, ...] = (SHARED_NAMESPACE,)
    service_accounts: tuple[str, ...] = ("default",)
    max_priority: int | None = None
    allow: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()  # of the shared namespace
    max_grace_seconds: float = 600
    has_written_namespaces: bool = False

    def with_access(self, access: QueueAccess) -> "Rules":
        """What a queue leaves unset is its parent's."""
        return Rules(
            access.get("openToAll", self.open_to_all),
            tuple(access.get("namespaces", self.namespaces)),
            tuple(access.get("serviceAccounts", self.service_accounts)),
            access.get("maxPriority", self.max_priority),
            tuple(access.get("allow", self.allow)),
            tuple(access.get("secrets", self.secrets)),
            access.get("maxGracePeriod", self.max_grace_seconds),
            self.has_written_namespaces or "namespaces" in access,
        )

    def has_namespace(self, name: str) -> bool:
        return name in self.namespaces or ANY in self.namespaces

    def adopts_from(self, namespace: str) -> bool:
        """Whoever can create pods there needs no role, so a closed queue must have asked for that."""
        return self.has_namespace(namespace) and (self.open_to_all or self.has_written_namespaces)

    def has_secret(self, namespace: str, name: str) -> bool:
        return namespace != SHARED_NAMESPACE or name in self.secrets or ANY in self.secrets

    def has_service_account(self, name: str) -> bool:
        return name in self.service_accounts or ANY in self.service_accounts


def read_access(field: Field) -> QueueAccess:
    field.only(
        "openToAll", "namespaces", "serviceAccounts", "secrets", "maxPriority", "maxGracePeriod", "allow"
    )
    access: QueueAccess = {}
    if field["openToAll"]:
        access["openToAll"] = field["openToAll"].boolean()
    for key in ("namespaces", "serviceAccounts", "secrets"):
        read = dns_label if key == "namespaces" else dns_subdomain
        if field[key]:
            access[key] = [ANY if each.value == ANY else read(each) for each in field[key].items()]
    if field["maxPriority"]:
        access["maxPriority"] = field["maxPriority"].integer(low=-INT32_MAX - 1)
    if field["maxGracePeriod"]:
        access["maxGracePeriod"] = read_seconds(field["maxGracePeriod"])
    if access.get("secrets") and not Rules().with_access(access).has_namespace(SHARED_NAMESPACE):
        field["secrets"].warn(
            f"has no effect: it is for the namespace {SHARED_NAMESPACE}, which is not allowed"
        )
    if field["allow"]:
        access["allow"] = [each.required().choice(PRIVILEGES) for each in field["allow"].items()]
    return access


def is_critical(namespace: str, priority: int, class_names: Iterable[str | None]) -> bool:
    return (
        namespace == CRITICAL_NAMESPACE
        or priority >= CRITICAL_PRIORITY
        or any(each in CRITICAL_CLASSES for each in class_names)
    )


def refusal(queue: str, what: str, key: str) -> str:
    return f"queue {queue} does not allow {what}; a site admin can change its access.{key}"


def grace_periods_in(template: Field) -> Iterator[Field]:
    """A probe may have a grace period of its own, for the containers that it stops."""
    spec = template["spec"]
    containers = spec["initContainers"].items() + spec["containers"].items()
    probes = (each[key] for each in containers for key in ("livenessProbe", "startupProbe"))
    return filter(None, (each["terminationGracePeriodSeconds"] for each in (spec, *probes)))


def privileges_in(template: Field) -> Iterator[tuple[str, Field]]:
    """Each that a pod template asks for, with its place."""
    spec = template["spec"]
    containers = spec["initContainers"].items() + spec["containers"].items()
    for context in (each["securityContext"] for each in (spec, *containers)):
        flags = context["privileged"], context["windowsOptions"]["hostProcess"]
        yield from (("privileged", each) for each in flags if each.value)
        if context["procMount"].value == "Unmasked":
            yield "privileged", context["procMount"]
        if context["capabilities"]["add"].value:
            yield "capabilities", context["capabilities"]["add"]
    yield from (
        ("hostNamespaces", spec[key]) for key in ("hostNetwork", "hostPID", "hostIPC") if spec[key].value
    )
    yield from (("hostPath", each["hostPath"]) for each in spec["volumes"].items() if each["hostPath"])
    if spec["nodeName"].value:
        yield "nodeName", spec["nodeName"]
    if spec["priorityClassName"].value in CRITICAL_CLASSES:
        yield "criticalPriority", spec["priorityClassName"]
    for key, label in template["metadata"]["labels"].entries():
        if key.startswith("batchyard.io/"):
            yield "reservedLabels", label
