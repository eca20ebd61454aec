from django.db.models import Exists, OuterRef

from batchyard.cluster import log_source
from batchyard.cluster.interface import PodRef
from batchyard.jobs.models import Job, Pod
from batchyard.jobs.pod_manifest import pod_name


def purge_deleted_jobs() -> None:
    """Removes the deleted jobs that the scheduler has done with and whose pods have all gone."""
    in_cluster = Exists(Pod.objects.filter(job=OuterRef("id"), gone=False))
    done = Job.objects.filter(~in_cluster, deleted_at__isnull=False, due_at__isnull=True)
    while ids := list(done.values_list("id", flat=True)[:200]):
        pods = Pod.objects.filter(job_id__in=ids)
        for namespace, *parts in pods.values_list(
            "job__namespace", "job__name", "job_id", "task", "index", "attempt"
        ):
            log_source().forget(PodRef(namespace, pod_name(*parts)))  # type: ignore[arg-type]
        Job.objects.filter(id__in=ids).delete()
