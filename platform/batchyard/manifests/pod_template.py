"""What a pod template must be, beyond its schema. The cluster has the last word, in a dry run."""

import re
from typing import Any

from batchyard.manifests.field import Field, nearest, show
from batchyard.manifests.gpu_shares import KAI_KEYS, check_shares, with_kai_share
from batchyard.manifests.kubernetes_schema import conform
from batchyard.manifests.metadata import dns_label, dns_subdomain, read_labels_and_annotations
from batchyard.manifests.pod_placement import check_placement
from batchyard_scheduler.model.quantity import parse_amount

_LABEL_PATH = re.compile(r"metadata\.(labels|annotations)\['.+'\]")
_FIELD_PATHS = (
    "metadata.name", "metadata.namespace", "metadata.uid", "spec.nodeName", "spec.serviceAccountName",
    "status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs",
)  # fmt: skip
_REFUSED = {
    "schedulingGates": "cannot be used: a pod is created with its node already chosen",
    "ephemeralContainers": "cannot be set when a pod is created",
}


def read_pod_template(field: Field) -> dict[str, Any]:
    field.required()["spec"].required()
    template = field.holding(conform(field, "V1PodTemplateSpec"))
    spec = template["spec"]
    for key, message in _REFUSED.items():
        if spec[key].value:
            spec[key].fail(message)
    _check_containers(spec)
    check_placement(spec)
    spec["terminationGracePeriodSeconds"].integer()
    if spec["activeDeadlineSeconds"]:
        spec["activeDeadlineSeconds"].integer(low=1)
    spec["preemptionPolicy"].choice(("PreemptLowerPriority", "Never"))
    restart_policy = spec["restartPolicy"].choice(("Never", "OnFailure"), "Never")
    template["metadata"].warn_of(("namespace", "finalizers", "ownerReferences"))
    metadata = read_labels_and_annotations(template["metadata"])
    annotations = template["metadata"]["annotations"].holding(metadata.pop("annotations", {}))
    result: dict[str, Any] = {"spec": with_kai_share(spec, annotations) | {"restartPolicy": restart_policy}}
    if others := {key: each for key, each in annotations.value.items() if key not in KAI_KEYS}:
        metadata["annotations"] = others
    if metadata:
        result["metadata"] = metadata
    return result


def check_unique_names(fields: list[Field], what: str) -> None:
    seen = set()
    for field in fields:
        if field.value in seen:
            field.fail(f"duplicate {what} name {show(field.value)}")
        seen.add(field.value)


def _check_containers(spec: Field) -> None:
    containers = spec["initContainers"].items() + spec["containers"].required().items()
    volumes = [volume["name"] for volume in spec["volumes"].items()]
    check_unique_names([container["name"] for container in containers], "container")
    check_unique_names(volumes, "volume")
    volume_names = {dns_label(name) for name in volumes}
    for container in containers:
        dns_label(container["name"])
        container["image"].required()
        container["imagePullPolicy"].choice(("Always", "IfNotPresent", "Never"))
        _check_resources(container["resources"])
        for variable in container["env"].items():
            _check_variable(variable)
        for port in container["ports"].items():
            port["containerPort"].integer(low=1, high=65535)
            port["protocol"].choice(("TCP", "UDP", "SCTP"))
        for mount in container["volumeMounts"].items():
            if (name := mount["name"].text()) not in volume_names:
                mount["name"].fail(f"the pod has no volume {show(name)}{nearest(name, volume_names)}")
    check_shares(containers)
    _check_claims(spec["resourceClaims"].items(), containers)


def _check_claims(entries: list[Field], containers: list[Field]) -> None:
    check_unique_names([each["name"] for each in entries], "claim")
    for entry in entries:
        if dns_label(entry["name"]).startswith("batchyard-"):
            entry["name"].fail("cannot start with batchyard-, as the names of Batchyard's own claims do")
        sources = [entry[key] for key in ("resourceClaimName", "resourceClaimTemplateName") if entry[key]]
        if len(sources) != 1:
            entry.fail("needs either resourceClaimName or resourceClaimTemplateName, and not both")
        dns_subdomain(sources[0])
    names = [each["name"].value for each in entries]
    for use in (
        each["name"] for container in containers for each in container["resources"]["claims"].items()
    ):
        if use.value not in names:
            use.fail(f"the pod has no claim {show(use.value)} in resourceClaims{nearest(use.value, names)}")


def _check_variable(variable: Field) -> None:
    name = variable["name"].required().text()
    if "=" in name or not (name.isascii() and name.isprintable()):
        variable["name"].fail(f"{show(name)} is not a variable name: use printable ASCII without '='")
    if (path := variable["valueFrom"]["fieldRef"]["fieldPath"]) and not _LABEL_PATH.fullmatch(path.text()):
        path.required().choice(_FIELD_PATHS)
    if variable["value"].text() and variable["valueFrom"]:
        variable.fail("has both value and valueFrom")


def _check_resources(resources: Field) -> None:
    for group in ("requests", "limits"):
        for name in ("pods", "storage"):
            if resources[group][name]:
                resources[group][name].fail("is not a resource that a container can ask for")
    for name, request in resources["requests"].entries():
        limit = resources["limits"][name]
        if limit and parse_amount(name, request.value) > parse_amount(name, limit.value):
            request.fail(f"{request.value} is above the limit of {limit.value}")
        is_exclusive = name.startswith("hugepages-") or ("/" in name and "kubernetes.io/" not in name)
        if is_exclusive and request.value != limit.value:
            request.fail(f"needs an equal limit, since it cannot be overcommitted: set limits.{name} too")
