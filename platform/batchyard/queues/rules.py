"""A queue's `access`: what its jobs may use. Batchyard creates pods with its own rights, so it must ask."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from batchyard.manifests.field import INT32_MAX, Field
from batchyard.manifests.metadata import dns_label, dns_subdomain

ANY = "*"
PRIVILEGES = {
    "privileged": "privileged containers",
    "hostNamespaces": "the host's namespaces",
    "hostPath": "hostPath volumes",
    "capabilities": "added capabilities",
    "nodeName": "a preset nodeName",
    "reservedLabels": "Batchyard's own labels",
}


class Rules(NamedTuple):
    open_to_all: bool = False
    namespaces: tuple[str, ...] = ("default",)
    service_accounts: tuple[str, ...] = ("default",)
    max_priority: int | None = None
    allow: tuple[str, ...] = ()

    def with_access(self, access: Mapping[str, Any]) -> "Rules":
        """What a queue leaves unset is its parent's."""
        return Rules(
            access.get("openToAll", self.open_to_all),
            tuple(access.get("namespaces", self.namespaces)),
            tuple(access.get("serviceAccounts", self.service_accounts)),
            access.get("maxPriority", self.max_priority),
            tuple(access.get("allow", self.allow)),
        )

    def has_namespace(self, name: str) -> bool:
        return name in self.namespaces or ANY in self.namespaces

    def has_service_account(self, name: str) -> bool:
        return name in self.service_accounts or ANY in self.service_accounts


def read_access(field: Field) -> dict[str, Any]:
    field.only("openToAll", "namespaces", "serviceAccounts", "maxPriority", "allow")
    access: dict[str, Any] = {}
    if field["openToAll"]:
        access["openToAll"] = field["openToAll"].boolean()
    for key, read in (("namespaces", dns_label), ("serviceAccounts", dns_subdomain)):
        if field[key]:
            access[key] = [ANY if each.value == ANY else read(each) for each in field[key].items()]
    if field["maxPriority"]:
        access["maxPriority"] = field["maxPriority"].integer(low=-INT32_MAX - 1)
    if field["allow"]:
        access["allow"] = [each.required().choice(PRIVILEGES) for each in field["allow"].items()]
    return access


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
    for key, label in template["metadata"]["labels"].entries():
        if key.startswith("batchyard.io/"):
            yield "reservedLabels", label
