import logging

from celery import shared_task
from django.conf import settings
from django.contrib.sessions.backends.db import SessionStore

from batchyard.api.idempotency import forget_old_answers
from batchyard.changes.log import expire_changes
from batchyard.controller.informer.events import WAKE
from batchyard.core.disk import restore_reserve
from batchyard.jobs.files.code import remove_unused_code
from batchyard.leadership.wakeups import WAKE_TASK, send_soon
from batchyard.reports import metering
from batchyard.retention import delete_old_jobs, expire_logs, purge_deleted_jobs
from batchyard.webhooks.deliveries import tidy_deliveries

logger = logging.getLogger(__name__)


@shared_task(name=WAKE_TASK)
def wake() -> None:
    WAKE.set()


@shared_task(name="batchyard.purge")
def purge() -> None:
    restore_reserve()
    if purge_deleted_jobs():
        send_soon("batchyard.purge")  # through the broker, so that other tasks have their turn


@shared_task(name="batchyard.expire-logs")
def expire() -> None:
    if expire_logs():
        send_soon("batchyard.expire-logs")


@shared_task(name="batchyard.expire-jobs")
def expire_jobs() -> None:
    delete_old_jobs()


@shared_task(name="batchyard.tidy")
def tidy() -> None:
    SessionStore.clear_expired()
    tidy_deliveries()
    forget_old_answers()
    expire_changes()
    remove_unused_code()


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
