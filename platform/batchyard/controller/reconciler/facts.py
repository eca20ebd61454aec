"""Writes what the cluster says of a job's pods into their rows. It judges nothing: the lifecycle does."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from batchyard.cluster.back_end import back_end
from batchyard.cluster.interface import ClusterError, PodRef
from batchyard.cluster.observed import ENDED, ObservedPod
from batchyard.controller.informer.cache import OperationResults
from batchyard.controller.informer.events import CodeNotDelivered, NotEvicted
from batchyard.jobs.devices import with_device_amounts
from batchyard.jobs.lifecycle.evictions import REFUSAL_SECONDS
from batchyard.jobs.lifecycle.gates import note_gates
from batchyard.jobs.pods.manifest import pod_name
from batchyard.jobs.state import OWN_STOP, Disruption, JobState, PodPhase, PodState

_DELETED_UNBOUND = ClusterError(410, "it was deleted before it was bound")


def ref_of(job: JobState, pod: PodState) -> PodRef:
    return PodRef(job.namespace, pod.name or pod_name(job.name, job.id, pod.task, pod.index, pod.attempt))


def disruption_of(error: ClusterError) -> Disruption:
    return Disruption.INVALID if error.is_invalid else Disruption.REFUSED


def with_facts(
    job: JobState,
    seen: Mapping[PodRef, ObservedPod],
    reports: OperationResults,
    now: datetime,
    last_seen: datetime,
) -> JobState:
    """`seen` must be complete: a pod that was there and is not in it has gone."""
    job = job.copy()
    for pod in [each for each in job.pods.values() if not each.gone]:
        ref = ref_of(job, pod)
        observed = seen.get(ref)
        if observed and pod.uid in ("", observed.uid) and not observed.node:
            _learn_size(job, pod, observed)
            job.change_pod(pod, **_while_unbound(pod, observed, reports.get(ref)))
            note_gates(job, job.pods[pod.id], observed.gates, observed.constraints, now)
        elif observed and pod.uid in ("", observed.uid):
            job.change_pod(pod, **from_object(pod, observed, now, last_seen))
            _learn_size(job, pod, observed)
            if pod.eviction and isinstance(reports.get(ref), NotEvicted):
                job.change_pod(pod, protected_until=now + timedelta(seconds=REFUSAL_SECONDS))
            elif isinstance(error := reports.get(ref), CodeNotDelivered) and not job.pods[pod.id].has_started:
                job.change_pod(pod, **_from_report(job.pods[pod.id], error))
        elif pod.uid and pod.phase == PodPhase.BINDING:
            job.change_pod(pod, gone=True, **_from_report(pod, _DELETED_UNBOUND))
        elif pod.uid:
            was_stopped = back_end().pods_end_with_scheduler
            loss = lost(pod, "the scheduler stopped" if was_stopped else "it is no longer in the cluster")
            job.change_pod(pod, gone=True, finished_at=end_of(pod, last_seen), **loss)
            if loss and was_stopped:
                job.change_pod(pod, reason=OWN_STOP)
        elif ref in reports:
            job.change_pod(pod, **_from_report(pod, reports[ref]))
    return job


def _while_unbound(pod: PodState, observed: ObservedPod, error: ClusterError | None) -> dict[str, Any]:
    """A pod that was created without a node counts as not created until it is bound."""
    if observed.terminating or observed.deleted or observed.report.phase in ENDED:
        error = error or _DELETED_UNBOUND
    return {"uid": observed.uid, "gone": observed.deleted} | (_from_report(pod, error) if error else {})


def from_object(pod: PodState, observed: ObservedPod, now: datetime, last_seen: datetime) -> dict[str, Any]:
    facts: dict[str, Any] = {"uid": observed.uid, "gone": observed.deleted}
    if pod.has_ended:
        return facts
    report = observed.report
    request = with_device_amounts(observed.request, pod.request, pod.devices)
    facts |= report._asdict() | {"request": request, "node": observed.node}
    if report.restarts > pod.restarts:
        facts["restarted_at"] = now
    has_run = report.phase in ("Running", "Succeeded")
    facts["started_at"] = pod.started_at or report.started_at or (now if has_run else None)
    if report.phase in ("Succeeded", "Failed"):
        facts["finished_at"] = report.finished_at or end_of(pod, last_seen, facts["started_at"])
    if pod.fate:
        facts["message"] = pod.message
    elif pod.is_member and observed.rejected:
        facts["fate"] = Disruption.REFUSED
    elif observed.interruption or (observed.deleted and not facts["finished_at"]):
        facts |= lost(pod, observed.interruption or "it was deleted from outside")
    if observed.deleted and not facts["finished_at"]:
        facts["finished_at"] = end_of(pod, last_seen, facts["started_at"])
    return facts


def end_of(pod: PodState, last_seen: datetime, started_at: datetime | None = None) -> datetime:
    """An end that the cluster does not date is when the pod was last seen, so that no gap is charged."""
    return pod.finished_at or max(last_seen, started_at or pod.started_at or pod.placed_at)


def lost(pod: PodState, cause: str) -> dict[str, Any]:
    return {"fate": Disruption.LOST, "message": cause} if pod.is_member and not pod.has_ended else {}


def _from_report(pod: PodState, error: ClusterError | None) -> dict[str, Any]:
    """A refused pod may exist all the same, if an earlier try timed out: its removal finds out."""
    if error is None:
        return {"gone": True}
    return {"fate": disruption_of(error), "message": str(error)} if pod.is_member else {}


def _learn_size(job: JobState, pod: PodState, observed: ObservedPod) -> None:
    """The cluster's defaults may have changed since the dry run."""
    if job.measured and not pod.uid and not pod.devices and observed.request != pod.request:
        job.measured = job.measured | {pod.task: job.measured[pod.task] | {"request": observed.request}}
