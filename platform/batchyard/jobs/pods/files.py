"""Gives a pod its working folder, the volumes for its artifacts, and the helpers that fill and read them."""

import posixpath
from collections.abc import Iterable
from copy import deepcopy
from pathlib import PurePosixPath
from typing import NamedTuple

from batchyard.cluster import helpers
from batchyard.cluster.interface import Object
from batchyard.cluster.pod_spec import all_containers, grace_seconds
from batchyard.jobs.admission.files import artifact_places, folder_to_mount, working_folder
from batchyard.jobs.spec import JobSpec
from batchyard_scheduler.model.quantity import parse_amount

_NOBODY = 65534
_SIDECAR_SIZE = {"cpu": "100m", "memory": "64Mi"}


class HelperSettings(NamedTuple):
    image: str = "busybox"
    artifact_seconds: int = helpers.LEAST_GRACE_SECONDS


def has_files(job: JobSpec) -> bool:
    return "code" in job or "artifacts" in job


def stopping_grace(job: JobSpec, pod_spec: Object) -> int | None:
    """The grace period for a stop by Batchyard, where the pod's own was lengthened for its artifacts."""
    return max(grace_seconds(pod_spec), helpers.LEAST_GRACE_SECONDS) if "artifacts" in job else None


def with_files(pod_spec: Object, job: JobSpec, is_local: bool, settings: HelperSettings) -> Object:
    """Call it last: the helpers take their user and size from the pod's first container."""
    spec, has_code, paths = deepcopy(pod_spec), "code" in job, job.get("artifacts", [])
    first, folder = spec["containers"][0], working_folder(spec, has_code, paths)
    if is_local:
        return _as_local(spec, folder, settings.image) if has_code else spec
    spec.setdefault("volumes", []).append({"name": helpers.VOLUME, "emptyDir": {}})
    places, image = artifact_places(spec, has_code, paths).values(), {"image": settings.image}
    if folder:
        _mount(spec, folder, helpers.WORK)
        for container in all_containers(spec):
            container["workingDir"] = container.get("workingDir") or folder
    for number, place in enumerate(sorted(places)):
        if not _mount_over(first, place):
            _mount(spec, folder_to_mount(place), f"folder-{number}")
    if paths:
        spec["initContainers"] = [*spec.get("initContainers", ()), _artifact_helper(spec, places) | image]
        # When the containers end by themselves, the grace period is all the time that the sidecar gets.
        spec["terminationGracePeriodSeconds"] = max(grace_seconds(spec), settings.artifact_seconds)
    if has_code:
        spec["initContainers"] = [_code_helper(spec) | image, *spec.get("initContainers", ())]
    return spec


def _as_local(spec: Object, folder: str | None, image: str) -> Object:
    """A local pod has a working folder already, and it outlasts the pod, so no sidecar is needed."""
    for container in all_containers(spec):
        if container.get("workingDir") and posixpath.normpath(container["workingDir"]) == folder:
            del container["workingDir"]
    script = f"cd ..; until [ -e {helpers.LOCAL_MARKER} ]; do sleep 0.05; done"
    helper = {"name": helpers.CODE_HELPER, "image": image, "command": ["sh", "-c", script]}
    return spec | {"initContainers": [helper, *spec.get("initContainers", ())]}


def _mount(spec: Object, path: str, part: str) -> None:
    """The containers get only parts of the volume, and so cannot touch the helpers' signals."""
    for container in all_containers(spec):
        mounts = container.setdefault("volumeMounts", [])
        if all(PurePosixPath(each["mountPath"]) != PurePosixPath(path) for each in mounts):
            mounts.append({"name": helpers.VOLUME, "mountPath": path, "subPath": part})


def _mount_over(container: Object, path: str) -> Object | None:
    mounts = container.get("volumeMounts", ())
    above = [each for each in mounts if PurePosixPath(path).is_relative_to(each["mountPath"])]
    return max(above, key=lambda each: len(each["mountPath"]), default=None)


def _code_helper(spec: Object) -> Object:
    """An init container adds nothing to a pod's size if it is no larger than a later container."""
    own = spec["containers"][0].get("resources", {})
    size = {
        group: {name: amount for name, amount in own[group].items() if name in _SIDECAR_SIZE}
        for group in ("requests", "limits")
        if group in own
    }
    user = helpers.user_of(spec, spec["containers"][0])
    return _helper(helpers.CODE_HELPER, helpers.AWAIT_CODE, _NOBODY if user is None else user, size)


def _artifact_helper(spec: Object, places: Iterable[str]) -> Object:
    """It must read files that only their owner may, so it is that user or, if the pod may be root, root."""
    first = spec["containers"][0]
    context = spec.get("securityContext", {}) | first.get("securityContext", {})
    user = context.get("runAsUser", _NOBODY if context.get("runAsNonRoot") else 0)
    helper = _helper(helpers.ARTIFACT_HELPER, helpers.AWAIT_COLLECTION, user, _sidecar_resources(spec))
    if user == 0 and "ALL" not in context.get("capabilities", {}).get("drop", ()):
        helper["securityContext"]["capabilities"]["add"] = ["DAC_OVERRIDE"]
    if "runAsGroup" in context:
        helper["securityContext"]["runAsGroup"] = context["runAsGroup"]
    mounts = {mount["mountPath"]: mount for place in places if (mount := _mount_over(first, place))}
    for path, mount in mounts.items():
        same = {key: mount[key] for key in ("name", "subPath", "subPathExpr", "readOnly") if key in mount}
        helper["volumeMounts"].append(same | {"mountPath": helpers.POD_ROOT + path})
        if "subPathExpr" in mount:
            helper |= {key: first[key] for key in ("env", "envFrom") if key in first}
    return helper | {"restartPolicy": "Always"}


def _sidecar_resources(spec: Object) -> Object:
    """Keeps the pod's QoS class. Only for Guaranteed must the sidecar request anything."""
    sizes = [each.get("resources", {}) for each in all_containers(spec)]
    limits, requests = ([each.get(group, {}) for each in sizes] for group in ("limits", "requests"))
    is_guaranteed = all(
        name in limit
        and parse_amount(name, request.get(name, limit[name])) == parse_amount(name, limit[name])
        for limit, request in zip(limits, requests, strict=True)
        for name in _SIDECAR_SIZE
    )
    if is_guaranteed:
        return {"requests": _SIDECAR_SIZE, "limits": _SIDECAR_SIZE}
    # A ResourceQuota wants every container to state what the others state.
    return {
        "requests": {name: "0" for name in _SIDECAR_SIZE if any(name in each for each in limits + requests)},
        "limits": {
            name: size for name, size in _SIDECAR_SIZE.items() if any(name in each for each in limits)
        },
    }


def _helper(name: str, script: str, user: int, resources: Object) -> Object:
    return {
        "name": name,
        "command": ["sh", "-c", script.replace("$", "$$")],  # or the kubelet would expand `$(...)`
        "workingDir": helpers.VOLUME_PATH,
        "volumeMounts": [{"name": helpers.VOLUME, "mountPath": helpers.VOLUME_PATH}],
        "resources": resources,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "runAsUser": user,
            "runAsNonRoot": user != 0,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
