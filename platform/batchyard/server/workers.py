"""The two kinds of Celery worker."""

import logging
import os
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from celery import bootsteps, signals
from celery.exceptions import SecurityWarning
from django.conf import settings
from django.db import OperationalError, connection

from batchyard.config.file import load_configuration
from batchyard.core.celery import app
from batchyard.core.garbage_collection import collect_rarely, reuse_freed_memory
from batchyard.health.database import migration_problem
from batchyard.health.server import Health, serve_probes
from batchyard.health.worker import TaskWatch, broker_problem
from batchyard.leadership.models import Installation
from batchyard.leadership.wakeups import scheduler_queue
from batchyard.server.outbox_poller import OutboxPoller
from batchyard.webhooks.dispatcher import WebhookDispatcher

logger = logging.getLogger(__name__)

T = TypeVar("T")


def run_scheduler(probes_at: str | None = None) -> None:
    from batchyard.controller.informer.events import WAKE  # an ordinary worker has no use for these
    from batchyard.controller.service import SchedulerService

    collect_rarely()
    reuse_freed_memory()
    sys.setswitchinterval(0.001)  # each of the control thread's queries waits this long for a busy thread
    health = _health(probes_at)
    service = _once_the_database_is_ready(lambda: SchedulerService(WAKE))

    def start() -> None:
        service.start()
        health.fault = lambda: "" if service.is_alive() else "the scheduler's threads have died or hung"
        health.hindrance = lambda: ""  # a scheduler needs no broker, and a standby is ready

    _work(f"scheduler-{service.holder}", scheduler_queue(service.holder), health, start, service.stop)


def run_worker(probes_at: str | None = None) -> None:
    dispatcher = WebhookDispatcher(load_configuration(settings.CONFIG_FILE).webhooks)
    health = _health(probes_at)
    tasks = _once_the_database_is_ready(TaskWatch)
    poller = OutboxPoller()

    def start() -> None:
        dispatcher.start()
        poller.start()
        health.fault = lambda: tasks.fault() or dispatcher.fault()
        health.hindrance = broker_problem

    def stop() -> None:
        poller.stop()
        dispatcher.stop()

    _work("worker", app.conf.task_default_queue, health, start, stop)


def _health(probes_at: str | None) -> Health:
    health = Health()
    if probes_at:
        serve_probes(probes_at, health)
    return health


def _once_the_database_is_ready(make: Callable[[], T]) -> T:
    while True:
        try:
            if not (problem := migration_problem()):
                return make()
        except (OperationalError, Installation.DoesNotExist) as error:  # `migrate` stores that row last
            problem = str(error).strip()
            connection.close()
        logger.warning("waiting for the database: %s", problem)
        time.sleep(2)


def _work(name: str, queue: str, health: Health, start: Callable[[], None], stop: Callable[[], None]) -> None:
    class Beside(bootsteps.StartStopStep):
        # A worker step starts once, even while the broker is down. A consumer step would wait for it.
        requires = ("celery.worker.components:Pool",)

        def start(self, parent: Any) -> None:
            start()

    app.steps["worker"].add(Beside)
    signals.setup_logging.connect(_keep_django_logging)
    os.environ["CELERY_SKIP_CHECKS"] = "1"  # Django's would load every page and route
    warnings.filterwarnings("ignore", category=SecurityWarning)  # about pickle as root; we accept only JSON
    sys.__stdout__ = None  # type: ignore[misc]  # Celery tells of a signal there, around the log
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
    try:
        worker.start()
    finally:
        health.fault, health.hindrance = lambda: "", lambda: "it is stopping"
        stop()


def _keep_django_logging(**details: Any) -> None:
    """Celery sets up logging itself unless this signal has a receiver."""
