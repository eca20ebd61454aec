from django.conf import settings

from batchyard.control.models import Installation
from batchyard.environment import SettingError
from batchyard.jobs.models import Job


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
