"""Makes the pods that Volcano has started for a job into the pods of Batchyard's job, while they run.

The job is held back from its submission until its pods have our labels and their rows. Each step can be
repeated, so a new leader needs only to find the jobs that are held.
"""

from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import urlencode
from uuid import UUID

from batchyard.cluster.interface import STRATEGIC_MERGE, Cluster, ClusterError, Object, PodRef
from batchyard.cluster.labels import FINALIZER, INSTALLATION_LABEL, JOB_ID_LABEL
from batchyard.cluster.observed import ObservedPod, observe_pod
from batchyard.controller.adoption.external_pods import controller_of
from batchyard.controller.volcano.manifests import phase_of
from batchyard.jobs.lifecycle import commands
from batchyard.jobs.lifecycle.evictions import some_pods
from batchyard.jobs.lifecycle.transitions import answer, dismiss, enter, stop
from batchyard.jobs.pods.manifest import Target, auxiliary_manifests, pod_annotations, task_labels
from batchyard.jobs.state import (
    ACTIVE_PHASES,
    AT_ONCE,
    FINAL_PHASES,
    LIVE_PHASES,
    Auxiliary,
    DeletionReason,
    Event,
    JobState,
    Phase,
    PodPhase,
    PodState,
)

HELD_UNTIL = datetime(9000, 1, 1, tzinfo=UTC)
TAKING_OVER = "TakingOver"  # the reason of a job that is held
# What Volcano was doing to a job's pods, by the job's phase, and so what is left to do.
_STOPS = {
    Phase.ABORTING: commands.suspend,
    Phase.ABORTED: commands.suspend,
    Phase.TERMINATING: commands.cancel,
    Phase.COMPLETING: commands.complete,
}


class InheritedPod(NamedTuple):
    task: str
    replica: int
    is_outdated: bool  # it is from before Volcano last stopped or restarted the whole job
    observed: ObservedPod


class Inheritance(NamedTuple):
    """What Volcano has left of one job."""

    item: Object  # empty if the object has gone
    pods: list[InheritedPod] = []
    has_auxiliary: bool = False


def hold(job: JobState, by: str, now: datetime) -> JobState:
    job = job.copy()
    job.not_before = HELD_UNTIL
    job.reason_code, job.reason = TAKING_OVER, "it waits until Batchyard has taken it over from Volcano"
    return job


async def claim(cluster: Cluster, target: Target, job: JobState, path: str, uid: str) -> Inheritance:
    """Labels what the object at `path` owns as the job's, and deletes those of its pods that have no node."""
    try:
        item = await cluster.request("GET", path)
    except ClusterError as error:
        if error.status != 404:
            raise
        return Inheritance({})
    if item["metadata"]["uid"] != uid:
        return Inheritance({})
    if phase_of(item) in FINAL_PHASES:
        return Inheritance(item)
    query = urlencode({"labelSelector": f"volcano.sh/job-name={job.name}"})
    listing = await cluster.request("GET", f"/api/v1/namespaces/{job.namespace}/pods?{query}")
    owned = [pod for pod in listing["items"] or () if _is_owned_by(pod, uid)]
    version = (item.get("status") or {}).get("version", 0)
    pods = [found for pod in owned if (found := await _claim_pod(cluster, target, job, pod, version))]
    # Only now, since a Service of ours selects pods by the labels that they have just been given.
    claimed = [await _claim_auxiliary(cluster, each, uid) for each in auxiliary_manifests(target, job)]
    return Inheritance(item, pods, any(claimed))


def inherit(job: JobState, left: Inheritance, now: datetime, new_id: Callable[[], UUID]) -> JobState:
    """Gives the job a row for each pod, and releases it."""
    job, phase, status = job.copy(), phase_of(left.item), left.item.get("status") or {}
    job.not_before, job.due_at = None, AT_ONCE
    job.retries = status.get("retryCount", 0)
    job.retries_used = {"": job.retries} if job.retries else {}
    job.placements += bool(left.pods)
    job.auxiliary = Auxiliary.ALL if left.has_auxiliary else job.auxiliary
    for pod in left.pods:
        _add_row(job, pod, new_id(), now)
    if rows := list(job.pods.values()):
        job.events.append(Event(now, "TakenOver", f"{some_pods(rows)}, which Volcano had started"))
    by_uid = {pod.observed.uid: pod for pod in left.pods}
    unwanted = [row for row in rows if _is_unwanted(job, by_uid[row.uid], phase)]
    dismiss(job, unwanted, DeletionReason.REPLACED, now, "Volcano had begun to remove it")
    answer(job, unwanted)
    answer(job, (row for row in rows if row.has_ended and by_uid[row.uid].is_outdated))
    running = {row.task for row in job.members()}
    job.unblocked = [task["name"] for task in job.spec["tasks"] if task["name"] in running]
    if job.phase not in ACTIVE_PHASES:  # it has been stopped while it was held
        return job
    if not left.item or phase in FINAL_PHASES:
        stop(job, Phase.TERMINATING, "its object has gone, or has ended under Volcano", now)
    elif phase in _STOPS:
        job = _STOPS[Phase(phase)](job, "Volcano", now)
    elif phase == Phase.RUNNING and job.is_enough(
        Counter(row.task for row in job.members() if row.has_started)
    ):
        # Left to the reconciler, the object's status could say Pending in between.
        job.started_at = now
        enter(job, Phase.RUNNING, "it goes on from where Volcano left it", now)
    return job


def _add_row(job: JobState, pod: InheritedPod, key: UUID, now: datetime) -> None:
    """A pod is charged to its queue only from now on."""
    observed = pod.observed
    report = observed.report._replace(started_at=now if observed.report.phase == PodPhase.RUNNING else None)
    row = PodState(key, pod.task, pod.replica, 1, job.placements, observed.node, observed.request, now)
    job.pods[key] = row._replace(name=observed.ref.name, uid=observed.uid, **report._asdict())


def _is_unwanted(job: JobState, pod: InheritedPod, phase: str) -> bool:
    if pod.replica >= job.task(pod.task)["replicas"]:
        return True
    if pod.observed.terminating:  # if the job was not being stopped, its policies decide on the loss
        return phase not in LIVE_PHASES or pod.is_outdated
    return phase == Phase.RESTARTING and pod.is_outdated and pod.observed.report.phase != "Succeeded"


async def _claim_pod(
    cluster: Cluster, target: Target, job: JobState, pod: Object, version: int
) -> InheritedPod | None:
    metadata = pod["metadata"]
    task, _, index = metadata["name"].removeprefix(f"{job.name}-").rpartition("-")
    if not index.isdecimal() or task not in (each["name"] for each in job.spec["tasks"]):
        return None
    ref, labels = PodRef(job.namespace, metadata["name"]), task_labels(job, job.task(task))
    path = f"/api/v1/namespaces/{ref.namespace}/pods/{ref.name}"
    if metadata["labels"].get(JOB_ID_LABEL) != str(job.id):
        labels |= {INSTALLATION_LABEL: target.installation, "batchyard.io/index": index}
        pod = await _patch(cluster, path, pod, labels=labels, annotations=pod_annotations(job, task))
    if not pod["spec"].get("nodeName"):
        # The version makes this fail if the pod has just been bound, and may be running.
        preconditions = {key: pod["metadata"][key] for key in ("uid", "resourceVersion")}
        await cluster.request("DELETE", path, {"preconditions": preconditions})
        return None
    if "deletionTimestamp" not in pod["metadata"] and FINALIZER not in pod["metadata"].get("finalizers", ()):
        pod = await _patch(cluster, path, pod, finalizers=[FINALIZER])
    own = pod["metadata"].get("annotations", {}).get("volcano.sh/job-version", "")
    observed = observe_pod(pod, target.installation)
    return InheritedPod(task, int(index), own.isdecimal() and int(own) < version, observed)


async def _claim_auxiliary(cluster: Cluster, wanted: Object, uid: str) -> bool:
    """The binder then updates the object in place, so the job keeps its addresses and its SSH keys."""
    metadata = {key: wanted["metadata"][key] for key in ("namespace", "name", "labels")}
    found = await cluster.find_object(wanted["kind"], metadata["namespace"], metadata["name"])
    if found is None or not _is_owned_by(found, uid):
        return False
    metadata["uid"] = found["metadata"]["uid"]
    await cluster.write_object("PATCH", {"kind": wanted["kind"], "metadata": metadata})
    return True


async def _patch(cluster: Cluster, path: str, pod: Object, **metadata: object) -> Object:
    patch = {"metadata": metadata | {"uid": pod["metadata"]["uid"]}}
    return await cluster.request("PATCH", path, patch, STRATEGIC_MERGE)


def _is_owned_by(item: Object, uid: str) -> bool:
    return (owner := controller_of(item)) is not None and owner.uid == uid
