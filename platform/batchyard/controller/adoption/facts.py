"""Writes what the cluster says of an adopted job's pods into their rows."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from batchyard.cluster.observed import ObservedPod
from batchyard.controller.informer.cache import OperationResults
from batchyard.controller.informer.events import NotEvicted
from batchyard.controller.reconciler.facts import end_of, from_object, lost, ref_of
from batchyard.jobs.lifecycle.evictions import REFUSAL_SECONDS
from batchyard.jobs.state import Disruption, JobState


def with_external_facts(
    job: JobState,
    seen: Mapping[str, ObservedPod],
    reports: OperationResults,
    now: datetime,
    last_seen: datetime,
) -> JobState:
    """Pods are known by uid, since operators use a name again."""
    job = job.copy()
    for row in [each for each in job.pods.values() if not each.gone]:
        pod, error = seen.get(row.uid), reports.get(ref_of(job, row))
        if pod and pod.node:
            job.change_pod(row, **from_object(row, pod, now, last_seen))
            if row.eviction and isinstance(error, NotEvicted):
                job.change_pod(row, protected_until=now + timedelta(seconds=REFUSAL_SECONDS))
        elif pod is None or pod.deleted or pod.terminating or pod.report.phase != "Pending":
            cause = lost(row, "it is no longer in the cluster")
            job.change_pod(row, gone=True, finished_at=end_of(row, last_seen), **cause)
        elif error:  # the place is given up, and the pod waits for another
            job.change_pod(row, gone=True, fate=Disruption.REFUSED, message=str(error), eviction=None)
    return job
