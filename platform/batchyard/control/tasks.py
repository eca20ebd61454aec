import logging

from celery import shared_task
from django.conf import settings

from batchyard.control.inbox import WAKE
from batchyard.control.wakeups import WAKE_TASK
from batchyard.jobs.purge import expire_logs, purge_deleted_jobs
from batchyard.reports import metering

logger = logging.getLogger(__name__)


@shared_task(name=WAKE_TASK)
def wake() -> None:
    WAKE.set()


@shared_task(name="batchyard.purge")
def purge() -> None:
    purge_deleted_jobs()


@shared_task(name="batchyard.expire-logs")
def expire() -> None:
    expire_logs()


@shared_task(name="batchyard.roll-up-usage")
def roll_up_usage() -> None:
    metering.roll_up()


@shared_task(name="batchyard.sweep-usage")
def sweep_usage() -> None:
    metering.sweep()


@shared_task(name=settings.UTILISATION_TASK)
def read_utilisation() -> None:
    if not settings.PROMETHEUS_URL:
        logger.warning("utilisation cannot be read: this worker has no BATCHYARD_PROMETHEUS_URL")
        return
    from batchyard.utilisation.collector import COLLECTOR  # the Kubernetes client is slow to load

    COLLECTOR.start_round()
