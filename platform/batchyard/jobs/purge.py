from datetime import timedelta
from uuid import UUID

from django.conf import settings
from django.db.models import Exists, OuterRef
from django.utils import timezone

from batchyard.cluster import log_source
from batchyard.cluster.interface import PodRef
from batchyard.health.disk import release_reserve_if_full
from batchyard.jobs.models import Job, Notice, Pod
from batchyard.jobs.pod_manifest import pod_name
from batchyard.logs.archive import drop_kept, kept_as

_BATCH = 200


def purge_deleted_jobs() -> bool:
    """Removes deleted jobs that the scheduler has done with and that have nothing left in the cluster.

    It takes one batch, and says whether there may be more.
    """
    in_cluster = Exists(Pod.objects.filter(job=OuterRef("id"), gone=False))
    done = Job.objects.filter(~in_cluster, deleted_at__isnull=False, due_at__isnull=True, companions="")
    done = done.exclude(id__in=Notice.objects.values("child"))  # its parent has yet to learn how it ended
    if ids := list(done.values_list("id", flat=True)[:_BATCH]):
        _drop_logs(ids)
        Job.objects.filter(id__in=ids).delete()
    return len(ids) == _BATCH


def make_room_to_delete(jobs: list[UUID]) -> None:
    """On a full disk, these jobs' files must go before their deletion can be committed."""
    if jobs and release_reserve_if_full():
        _drop_logs(jobs)


def expire_logs() -> bool:
    """One batch. Says whether there may be more."""
    cutoff = timezone.now() - timedelta(days=settings.LOG_RETENTION_DAYS)
    old = Job.objects.filter(finished_at__lt=cutoff, logs_expired=False)
    if ids := list(old.values_list("id", flat=True)[:_BATCH]):
        _drop_logs(ids)
        Job.objects.filter(id__in=ids).update(logs_expired=True)
    return len(ids) == _BATCH


def _drop_logs(jobs: list[UUID]) -> None:
    pods = Pod.objects.filter(job_id__in=jobs)
    columns = ("name", "uid", "job__namespace", "job__name", "job_id", "task", "index", "attempt")
    for name, uid, namespace, *parts in pods.values_list(*columns):
        pod = kept_as(PodRef(namespace, name or pod_name(*parts)), uid, is_adopted=bool(name))
        drop_kept(pod)
        log_source().forget(pod)
