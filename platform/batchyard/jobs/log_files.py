"""Removes the logs and artifacts of jobs, from storage and from the back end."""

from uuid import UUID

from batchyard.cluster import log_source
from batchyard.cluster.interface import PodRef
from batchyard.core.disk import release_reserve_if_full
from batchyard.jobs.files.artifacts import drop_artifacts
from batchyard.jobs.models import Pod
from batchyard.jobs.pods.manifest import pod_name
from batchyard.log_archive import drop_kept, kept_as


def make_room_to_delete(jobs: list[UUID]) -> None:
    """On a full disk, these jobs' files must go before their deletion can be committed."""
    if jobs and release_reserve_if_full():
        drop_logs(jobs)


def drop_logs(jobs: list[UUID]) -> None:
    drop_artifacts(jobs)
    pods = Pod.objects.filter(job_id__in=jobs)
    columns = ("name", "uid", "job__namespace", "job__name", "job_id", "task", "index", "attempt")
    for name, uid, namespace, *parts in pods.values_list(*columns):
        pod = kept_as(PodRef(namespace, name or pod_name(*parts)), uid, is_adopted=bool(name))
        drop_kept(pod)
        log_source().forget(pod)
