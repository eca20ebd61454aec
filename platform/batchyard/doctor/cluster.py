"""Asks the API server itself what these credentials may do."""

import asyncio
from collections.abc import Iterable

from django.conf import settings

from batchyard.cluster import connect
from batchyard.cluster.back_end import back_end
from batchyard.cluster.interface import Cluster, ClusterError
from batchyard.cluster.kubernetes.rbac import CORE, OPTIONAL, Feature, Permission
from batchyard.core.environment import SettingError
from batchyard.doctor.autoscaling import check_autoscaling
from batchyard.doctor.findings import Finding, Level
from batchyard.queues.rules import ANY

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_CHECK_CREDENTIALS = "Check BATCHYARD_KUBECONFIG and what it names or, in a pod, the service account's token."


def check_cluster(namespaces: set[str]) -> list[Finding]:
    """The namespaces are those that some queue allows."""
    if not back_end().has_api_server:
        findings = [Finding(Level.OK, "cluster", "the local back end: pods run as processes on this machine")]
        if settings.AUTOSCALING == "on":
            message = "BATCHYARD_AUTOSCALING is on, but the local back end has no autoscaler"
            findings.append(Finding(Level.WARNING, "autoscaling", message, "Unset it."))
        return findings
    try:
        return asyncio.run(_check(connect(), namespaces))
    except SettingError as error:
        return [Finding(Level.FAULT, "cluster", str(error), _CHECK_CREDENTIALS)]
    except ClusterError as error:
        if error.status in (401, 403):
            return [Finding(Level.FAULT, "cluster", f"it does not let us in: {error}", _CHECK_CREDENTIALS)]
        remedy = "Check the API server, and its address, its certificate and any network policy on the way."
        return [Finding(Level.FAULT, "cluster", str(error), remedy)]


async def _check(cluster: Cluster, namespaces: set[str]) -> list[Finding]:
    try:
        version = (await cluster.request("GET", "/version")).get("gitVersion", "")
        findings = [Finding(Level.OK, "cluster", f"Kubernetes {version} answers")]
        named, granted = sorted(namespaces - {ANY}), []
        for namespace in named:
            if problem := await _absence_of(cluster, namespace):
                message = f"a queue allows the namespace {namespace}, which {problem}"
                remedy = (
                    f"Create it (in the chart, also add {namespace} to rbac.jobNamespaces), "
                    "or take it out of the queues' access.namespaces."
                )
                findings.append(Finding(Level.FAULT, "namespaces", message, remedy))
            elif lacking := await _lacking(cluster, CORE.in_job_namespaces, namespace):
                message = f"a queue allows the namespace {namespace}, where it may not {lacking}"
                remedy = (
                    f"Grant that (in the chart, add {namespace} to rbac.jobNamespaces), "
                    "or take it out of the queues' access.namespaces."
                )
                findings.append(Finding(Level.FAULT, "rights", message, remedy))
            else:
                granted.append(namespace)
        if ANY in namespaces and await _lacking(cluster, CORE.in_job_namespaces):
            message = "a queue allows any namespace, but jobs cannot run in all of them"
            remedy = 'Name them in its access.namespaces or, in the chart, set rbac.jobNamespaces to ["*"].'
            findings.append(Finding(Level.WARNING, "rights", message, remedy))
        if lacking := await _lacking(cluster, CORE.cluster_wide):
            remedy = "Grant that in a ClusterRole. The chart does, with rbac.create=true."
            findings.append(Finding(Level.FAULT, "rights", f"it may not {lacking} cluster-wide", remedy))
        elif granted:
            findings.append(Finding(Level.OK, "rights", f"for {CORE.purpose} in {', '.join(granted)}"))
        return findings + [await _check_feature(cluster, *each, granted) for each in OPTIONAL.items()]
    finally:
        await cluster.close()


async def _absence_of(cluster: Cluster, namespace: str) -> str:
    """Why no pod can be created in the namespace. It is listed, since Batchyard may not get one by name."""
    try:
        found = await cluster.request("GET", f"/api/v1/namespaces?fieldSelector=metadata.name%3D{namespace}")
    except ClusterError as error:
        if error.status == 403:  # that is a finding of its own
            return ""
        raise
    if not found["items"]:
        return "does not exist"
    return "is being deleted" if found["items"][0]["metadata"].get("deletionTimestamp") else ""


async def _check_feature(cluster: Cluster, key: str, feature: Feature, namespaces: list[str]) -> Finding:
    if feature.in_job_namespaces and not namespaces:
        return Finding(Level.OFF, "rights", f"for {feature.purpose}: not checked, for lack of a namespace")
    places = [("", feature.cluster_wide), (settings.PLACEHOLDER_NAMESPACE, feature.in_placeholder_namespace)]
    places.append((settings.SECRET_NAMESPACE, feature.in_secret_namespace))
    gaps = [
        f"{lacking} {f'in {place}' if place else 'cluster-wide'}"
        for place, wanted in places + [(each, feature.in_job_namespaces) for each in namespaces]
        if (lacking := await _lacking(cluster, wanted, place))
    ]
    if key == "autoscaling":
        return await check_autoscaling(cluster, "; ".join(gaps))
    if key == "userSecrets" and not gaps and (problem := await _no_place_for_secrets(cluster)):
        message = f"the namespace {settings.SECRET_NAMESPACE}, which is for {feature.purpose}, {problem}"
        remedy = "Create it, or name another in BATCHYARD_SECRET_NAMESPACE."
        return Finding(Level.WARNING, "namespaces", message, remedy)
    if not gaps:
        return Finding(Level.OK, "rights", f"for {feature.purpose}")
    if setting := _asked_for_by(key):
        message = f"{setting} asks for {feature.purpose}, but it may not {'; '.join(gaps)}"
        return Finding(Level.FAULT, "rights", message, f"Grant that. In the chart, set rbac.{key}=true.")
    return Finding(Level.OFF, "rights", f"for {feature.purpose}: the chart's rbac.{key} would give them")


async def _no_place_for_secrets(cluster: Cluster) -> str:
    """The first secret makes the namespace, if the credentials allow that."""
    if await _is_allowed(cluster, Permission("create", "", "namespaces"), ""):
        return ""
    return await _absence_of(cluster, settings.SECRET_NAMESPACE)


def _asked_for_by(key: str) -> str:
    """The setting that is of no use without this feature's rights, if it is set."""
    if key == "utilisation" and settings.PROMETHEUS_URL:
        return "BATCHYARD_PROMETHEUS_URL"
    if key in ("operators", "volcano", "volcanoObjects") and settings.SERVE_VOLCANO:
        return "BATCHYARD_SERVE_VOLCANO"
    names = settings.SCHEDULER_NAMES
    if (key == "operators" and names) or (key == "volcano" and "volcano" in names):
        return "BATCHYARD_SCHEDULER_NAMES"
    return ""


async def _lacking(cluster: Cluster, wanted: Iterable[Permission], namespace: str = "") -> str:
    """Such as `list, watch nodes; get pods/log`. Empty if all are allowed."""
    verbs: dict[str, list[str]] = {}
    for permission in wanted:
        if not await _is_allowed(cluster, permission, namespace):
            resource = f"{permission.resource} {permission.name}".strip()
            group = f" ({permission.group})" if permission.group else ""
            verbs.setdefault(resource + group, []).append(permission.verb)
    return "; ".join(f"{', '.join(each)} {resource}" for resource, each in verbs.items())


async def _is_allowed(cluster: Cluster, permission: Permission, namespace: str) -> bool:
    resource, _, subresource = permission.resource.partition("/")
    asked = permission._asdict() | {"resource": resource, "subresource": subresource, "namespace": namespace}
    review = await cluster.request("POST", _REVIEWS, {"spec": {"resourceAttributes": asked}})
    return bool(review["status"]["allowed"])
