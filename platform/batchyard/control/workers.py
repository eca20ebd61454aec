"""The two kinds of Celery worker."""

import logging
import os
import time
import warnings
from typing import Any

from celery import bootsteps, signals
from celery.exceptions import SecurityWarning
from django.db import OperationalError, connection

from batchyard.celery import app
from batchyard.control.inbox import WAKE
from batchyard.control.service import SchedulerService
from batchyard.control.wakeups import scheduler_queue
from batchyard_scheduler.collector import collect_rarely

logger = logging.getLogger(__name__)


def run_scheduler() -> None:
    collect_rarely()
    service = _service_once_the_database_answers()

    class Scheduling(bootsteps.StartStopStep):
        # A worker step starts once, even while the broker is down. A consumer step would wait for it.
        requires = ("celery.worker.components:Pool",)

        def start(self, parent: Any) -> None:
            service.start()

    app.steps["worker"].add(Scheduling)
    try:
        _work(f"scheduler-{service.holder}", scheduler_queue(service.holder))
    finally:
        service.stop()


def _service_once_the_database_answers() -> SchedulerService:
    while True:
        try:
            connection.ensure_connection()
        except OperationalError as error:
            logger.warning("waiting for the database: %s", str(error).strip())
            time.sleep(2)
        else:
            return SchedulerService(WAKE)


def run_worker() -> None:
    _work("worker", app.conf.task_default_queue)


def _work(name: str, queue: str) -> None:
    signals.setup_logging.connect(_keep_django_logging)
    os.environ["CELERY_SKIP_CHECKS"] = "1"  # Django's would load every page and route
    warnings.filterwarnings("ignore", category=SecurityWarning)  # about pickle as root; we accept only JSON
    worker = app.Worker(
        hostname=f"{name}@%h",
        queues=[queue],
        pool="solo",
        concurrency=1,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
        redirect_stdouts=False,
        quiet=True,
    )
    worker.start()


def _keep_django_logging(**details: Any) -> None:
    """Celery sets up logging itself unless this signal has a receiver."""
