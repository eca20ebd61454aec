"""Builds the manifest of a job of identical pods, for `batchyard run`, the submit form and programs."""

import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from datetime import timedelta
from enum import StrEnum
from typing import Any

from batchyard_client.durations import parse_seconds
from batchyard_client.errors import Invalid, Problem
from batchyard_client.shorthand import literal, without_blanks

SHARED_MEMORY = "/dev/shm"
# With the value `auto`, a pod is made to meet the restricted Pod Security Standard where the cluster insists.
POD_SECURITY_ANNOTATION = "batchyard.io/pod-security"

_SSH_SERVER = ["sh", "-c", "mkdir -p /var/run/sshd && exec /usr/sbin/sshd -D"]
_RESTARTS_FOR_LOST_PODS = 3


class Framework(StrEnum):
    PYTORCH = "pytorch"
    TENSORFLOW = "tensorflow"
    MPI = "mpi"
    RAY = "ray"


def job_manifest(
    image: str,
    command: Sequence[str] = (),
    *,
    name: str | None = None,
    namespace: str | None = None,
    queue: str | None = None,
    priority_class: str | None = None,
    labels: Mapping[str, str] | None = None,
    replicas: int = 1,
    gpus: float = 0,
    gpu_models: Sequence[str] = (),
    cpu: str | float | None = None,
    memory: str | None = None,
    framework: str | None = None,
    env: Mapping[str, str] | None = None,
    volumes: Sequence[tuple[str, str]] = (),
    code: Mapping[str, Any] | None = None,
    artifacts: Sequence[str] = (),
    secrets: Sequence[str] = (),
    mail: str | None = None,
    retries: int = 0,
    time_limit: str | float | timedelta | None = None,
    after: Sequence[str] = (),
    after_failure: Sequence[str] = (),
    after_any: Sequence[str] = (),
    spec: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """The arguments are the options of `batchyard run`. The server checks their values.

    `code` is what `Client.code.upload` returns. Each of `volumes` is a claim's name and its mount path.
    `spec` has any further fields of the job's spec.
    """
    lists = {
        "command": command,
        "gpu_models": gpu_models,
        "after": after,
        "secrets": secrets,
        "artifacts": artifacts,
    }
    for key, value in (lists | {"after_failure": after_failure, "after_any": after_any}).items():
        if isinstance(value, str):
            raise TypeError(f"{key} takes a list, not one string")
    if framework == Framework.RAY and command:
        raise Invalid(Problem("Ray starts its own; send work to the head once it runs.", field="command"))
    container = {
        "name": "main",
        "image": image,
        "command": [literal(each) for each in command],
        "env": [{"name": key, "value": literal(value)} for key, value in (env or {}).items()],
        "resources": {
            "limits": {
                "cpu": cpu or None,
                "memory": memory or None,
                "nvidia.com/gpu": (gpus if gpus % 1 else int(gpus)) or None,
            }
        },
    }
    pod: dict[str, Any] = {"containers": [container]}
    # A container runtime's own 64 MiB of shared memory are too few for a data loader.
    if framework and all(path != SHARED_MEMORY for _, path in volumes):
        pod["volumes"] = [{"name": "shm", "emptyDir": {"medium": "Memory"}}]
        container["volumeMounts"] = [{"name": "shm", "mountPath": SHARED_MEMORY}]
    awaited = {"success": after, "failure": after_failure, "any": after_any}
    own_spec: dict[str, Any] = {
        "queue": queue or None,
        "priorityClassName": priority_class or None,
        "activeDeadlineSeconds": _seconds(time_limit),
        "gpuModels": list(gpu_models),
        "code": dict(code or {}),
        "artifacts": list(artifacts),
        "secrets": list(secrets),
        "mail": mail or None,
        "after": [{"name": each, "when": when} for when, names in awaited.items() for each in names],
        "plugins": {str(each): [] for each in ("env", framework) if each and (framework or replicas > 1)},
        "policies": _policies(bool(framework), retries),
        "volumes": [{"volumeClaimName": claim, "mountPath": path} for claim, path in volumes],
        "tasks": _tasks(framework, replicas, pod),
    }
    metadata = {
        "name": name or f"run-{os.urandom(3).hex()}",
        "namespace": namespace or None,
        "labels": dict(labels or {}),
    }
    manifest = {"apiVersion": "batchyard.io/v1", "kind": "Job", "metadata": metadata, "spec": own_spec}
    built: dict[str, Any] = without_blanks(manifest)
    built["spec"] |= {key: each for key, each in (spec or {}).items() if each not in (None, [], {})}
    return built


def _seconds(length: str | float | timedelta | None) -> str | float | None:
    """Text that is no length of time is left for the server to refuse."""
    if isinstance(length, str):
        return parse_seconds(length) or length or None
    return length.total_seconds() if isinstance(length, timedelta) else length


def _policies(is_one_program: bool, retries: int) -> list[dict[str, Any]]:
    """The pods of a distributed program cannot go on without each other, so losing one restarts them all."""
    restarts = {"PodFailed": retries, "PodEvicted": is_one_program and max(retries, _RESTARTS_FOR_LOST_PODS)}
    return [
        {"event": event, "action": "RestartJob", "maxRetry": most} for event, most in restarts.items() if most
    ]


def _tasks(framework: str | None, replicas: int, pod: dict[str, Any]) -> list[dict[str, Any]]:
    if framework == Framework.RAY:
        return [_task("head", 1, pod), *([_task("worker", replicas - 1, pod)] if replicas > 1 else [])]
    if framework != Framework.MPI:
        return [_task("worker", replicas, pod)]
    # The command is a launcher beside the workers, which only take its connections.
    launcher = _task("master", 1, pod, resources={}) | {
        "dependsOn": {"name": ["worker"]},
        "policies": [{"event": "TaskCompleted", "action": "CompleteJob"}],
    }
    return [launcher, _task("worker", replicas, pod, command=_SSH_SERVER)]


def _task(name: str, replicas: int, pod: dict[str, Any], **of_container: Any) -> dict[str, Any]:
    pod = deepcopy(pod)
    pod["containers"][0] |= of_container
    template = {"metadata": {"annotations": {POD_SECURITY_ANNOTATION: "auto"}}, "spec": pod}
    return {"name": name, "replicas": replicas, "template": template}
