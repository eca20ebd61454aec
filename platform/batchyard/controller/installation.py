from django.conf import settings

from batchyard.core.environment import SettingError
from batchyard.jobs.models import Job, Pod
from batchyard.jobs.state import PodPhase
from batchyard.leadership.models import Installation


def claim_back_end() -> str:
    """Returns the installation's id. Jobs meant for a cluster must never start on a laptop by mistake."""
    installation = Installation.objects.get()
    if installation.cluster != settings.CLUSTER:
        if installation.cluster and (count := Job.objects.unfinished().count()):
            raise SettingError(
                f"this database has unfinished jobs ({count}) of the {installation.cluster} back end, so it "
                f"cannot switch to {settings.CLUSTER}; start it as before and let them end, "
                "or use another --state"
            )
        Installation.objects.update(cluster=settings.CLUSTER)
    return str(installation.uid)


def claim_cluster(cluster_id: str) -> str:
    """Returns why not, if pods run on another cluster: here they would look lost, and run twice."""
    known = Installation.objects.get().cluster_id
    if known not in ("", cluster_id):
        running = (
            Pod.objects.filter(gone=False).exclude(phase__in=[PodPhase.SUCCEEDED, PodPhase.FAILED]).count()
        )
        if running:
            return (
                f"this database has pods ({running}) on another cluster, so it cannot use this one; "
                "go back to that one or, if it is no more, run `batchyard manage forget_cluster`"
            )
    if known != cluster_id:
        Installation.objects.update(cluster_id=cluster_id)
    return ""
