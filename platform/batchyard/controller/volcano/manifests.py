"""Reads Volcano's objects: what their authors wrote, apart from what Volcano has added and done."""

import orjson

from batchyard.cluster.interface import Object
from batchyard.manifests.field import Field
from batchyard.queues.admission import DEFAULT_QUEUE

ROOT_QUEUE = "root"
# A key of a Job's `controlledResources`. It has the id of Batchyard's job, and is empty until there is one.
JOB_ID = "batchyard.io/job-id"
ACCESS = "batchyard.io/access"  # Volcano's definition has no such field, so a queue gives it as JSON
_CLOSED_BY_PARENT = "volcano.sh/closed-by-parent"
_PATCH_DEFAULTS = {"queue": DEFAULT_QUEUE, "maxRetry": 3}


def job_manifest(item: Object) -> Object:
    """Volcano writes the name of a claim that it has made beside the claim's spec. Its data must be used."""
    for volume in (item.get("spec") or {}).get("volumes") or ():
        if volume.get("volumeClaimName"):
            volume.pop("volumeClaim", None)
    return item


def flow_manifest(item: Object) -> Object:
    """The API server fills a job's defaults into each patch, where they would override the template."""
    for step in (item.get("spec") or {}).get("flows") or ():
        patch = (step.get("patch") or {}).get("jobSpec") or {}
        for key, default in _PATCH_DEFAULTS.items():
            if patch.get(key) == default:
                del patch[key]
    return item


def queue_manifest(item: Object) -> Object:
    """Batchyard's tree has no queue at its root."""
    spec, annotations = item.setdefault("spec", {}), item["metadata"].setdefault("annotations", {})
    for key, default in (("parent", ROOT_QUEUE), ("dequeueStrategy", "traverse")):
        if spec.get(key) == default:
            del spec[key]
    annotations.pop(_CLOSED_BY_PARENT, None)
    if ACCESS in annotations:
        spec["access"] = _json_in(Field(item)["metadata"]["annotations"][ACCESS])
    return item


def phase_of(item: Object) -> str:
    return str(((item.get("status") or {}).get("state") or {}).get("phase") or "")


def was_begun_by_volcano(job: Object) -> bool:
    """Volcano gives a job a phase before it creates anything for it."""
    return bool(phase_of(job)) and JOB_ID not in (job["status"].get("controlledResources") or {})


def was_closed(queue: Object) -> bool:
    """Volcano keeps a queue's state in its status. One that its parent has closed opens with the parent."""
    is_inherited = queue["metadata"].get("annotations", {}).get(_CLOSED_BY_PARENT) == "true"
    return (queue.get("status") or {}).get("state") in ("Closing", "Closed") and not is_inherited


def _json_in(field: Field) -> object:
    try:
        return orjson.loads(field.text())
    except orjson.JSONDecodeError:
        field.fail('must be JSON, such as {"namespaces": ["team-a"]}')
