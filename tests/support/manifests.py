"""Manifests with defaults, so that a test states only what matters to it."""

from datetime import UTC, datetime, timedelta

GPU = "nvidia.com/gpu"
IMAGE = "localhost/busybox:1"
OPEN = {"openToAll": True}  # as a queue's access


def amounts(gpu=None, **others):
    return {name: str(amount) for name, amount in ({GPU: gpu} | others).items() if amount is not None}


def container(script="true", name="main", cpu=None, memory=None, gpu=None, **fields):
    limits = amounts(cpu=cpu, memory=memory, gpu=gpu)
    return {
        "name": name,
        "image": IMAGE,
        "command": ["sh", "-c", script],
        "resources": {"limits": limits},
    } | fields


def task(script="true", name="worker", replicas=1, minimum=None, pod=None, fields=None, **container_fields):
    spec = {"containers": [container(script, **container_fields)]} | (pod or {})
    return {"name": name, "replicas": replicas, "minAvailable": minimum, "template": {"spec": spec}} | (
        fields or {}
    )


def job(name="job", script="true", tasks=None, queue=None, spec=None, namespace=None, **task_fields):
    return {
        "apiVersion": "batchyard.io/v1",
        "kind": "Job",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"queue": queue, "tasks": tasks or [task(script, **task_fields)]} | (spec or {}),
    }


def queue(name, **spec):
    return {"apiVersion": "batchyard.io/v1", "kind": "Queue", "metadata": {"name": name}, "spec": spec}


def reservation(name, start=1, end=2, **spec):
    """A number is hours from now."""
    times = {
        key: each if isinstance(each, str) else f"{datetime.now(UTC) + timedelta(hours=each):%FT%TZ}"
        for key, each in (("start", start), ("end", end))
    }
    return {
        "apiVersion": "batchyard.io/v1",
        "kind": "Reservation",
        "metadata": {"name": name},
        "spec": times | spec,
    }


def priority_class(name, value, **fields):
    return {
        "apiVersion": "batchyard.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": name},
        "value": value,
    } | fields


def node(name, cpu=64, memory="512Gi", gpu=None, pods=110, labels=None, ready=True, **spec):
    size = amounts(cpu=cpu, memory=memory, gpu=gpu, pods=pods)
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": spec,
        "status": {
            "capacity": size,
            "allocatable": size,
            "conditions": [{"type": "Ready", "status": str(ready)}],
        },
    }


def manifest(kind, name, spec, namespace=None):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "batchyard.io/v1", "kind": kind, "metadata": metadata, "spec": spec}


def template(name="stage", script="true", parameters=(), **fields):
    return manifest(
        "JobTemplate", name, job(script=script, **fields)["spec"] | {"parameters": list(parameters)}
    )


def step(name, *after, script="true", **fields):
    work = {} if "template" in fields else {"job": job(script=script)["spec"]}
    return {"name": name, "dependsOn": list(after)} | work | fields


def flow(*steps, name="flow", abort_after=None, **spec):
    if abort_after is not None:
        spec["policies"] = [{"event": "TaskFailed", "action": "AbortJobFlow", "maxRetry": abort_after}]
    return manifest("JobFlow", name, {"steps": list(steps)} | spec)


def cronjob(schedule, name="cron", **spec):
    work = {} if "flowTemplate" in spec else {"jobTemplate": {"spec": job()["spec"]}}
    return manifest("CronJob", name, {"schedule": schedule} | work | spec)


def config_map(name="settings", **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def group(name, *members):
    return manifest("Group", name, {"members": list(members)})


def queue_role(name, queue, role, users=(), groups=()):
    return manifest(
        "QueueRole", name, {"queue": queue, "role": role, "users": list(users), "groups": list(groups)}
    )


def labelled(written, **labels):
    return written | {"metadata": written["metadata"] | {"labels": labels or {"from": "git"}}}
