"""Checks of Batchyard's own parts, and of the stores that they share."""

from collections.abc import Iterator
from typing import Any
from uuid import uuid4

from django.conf import settings
from django.core import checks, mail
from django.core.files.base import ContentFile
from django.core.files.storage import storages
from django.db import Error as DatabaseError
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from batchyard.cluster.back_end import back_end
from batchyard.controller.reconciler import requeue
from batchyard.core.celery import app
from batchyard.core.disk import disk_problem
from batchyard.doctor.findings import Finding, Level
from batchyard.jobs.models import Job
from batchyard.leadership import lease
from batchyard.leadership.models import Installation

_MOST_MESSAGES = 60  # the leader sends about one a second
_MOST_JOBS = 20


def check_settings() -> Iterator[Finding]:
    """The settings have been validated by now, so only Django's security checks are left."""
    advice = checks.run_checks(tags=[checks.Tags.security], include_deployment_checks=settings.PRODUCTION)
    advice = [each for each in advice if each.is_serious(checks.WARNING) and not each.is_silenced()]
    if advice:
        yield Finding(
            Level.WARNING,
            "settings",
            f"Django finds them unsafe: {', '.join(sorted(str(each.id) for each in advice))}",
            "Give BATCHYARD_PUBLIC_URL an https address, and BATCHYARD_SECRET_KEY 50 random characters. "
            "`batchyard manage check --deploy` says more.",
        )
    else:
        yield Finding(Level.OK, "settings", "they can be read")


def check_disk() -> Iterator[Finding]:
    if problem := disk_problem():
        remedy = f"Jobs can still be deleted. `du -sh {settings.STATE / 'pods'}/*/*` shows their sizes."
        yield Finding(Level.FAULT, "disk", problem, remedy)


def check_database() -> Finding:
    try:
        executor = MigrationExecutor(connection)
    except DatabaseError as error:
        remedy = (
            "Check that PostgreSQL runs, and the host, name, user and password in BATCHYARD_DATABASE_URL."
            if settings.DATABASE_URL
            else f"Check the owner of {settings.STATE / 'batchyard.db'}, or restore it from a backup."
        )
        return Finding(Level.FAULT, "database", f"it cannot be used: {str(error).strip()}", remedy)
    loader = executor.loader
    if missing := executor.migration_plan(loader.graph.leaf_nodes()):
        message = f"it lacks migrations ({len(missing)})"
        return Finding(Level.FAULT, "database", message, "Run `batchyard manage migrate`.")
    if unknown := loader.applied_migrations.keys() - loader.disk_migrations.keys():
        message = f"it has migrations that this release does not know, such as {'.'.join(min(unknown))}"
        return Finding(Level.WARNING, "database", message, "Run the release that migrated it.")
    return Finding(Level.OK, "database", f"{connection.display_name} answers, and is migrated")


def check_broker() -> Finding:
    if not settings.BROKER_URL:
        return Finding(Level.OK, "broker", f"files in {settings.STATE / 'broker'}, for this machine alone")
    try:
        with app.connection_for_write() as broker:
            channel: Any = broker.default_channel
            waiting = channel.queue_declare(app.conf.task_default_queue).message_count
    except Exception as error:  # kombu passes on whatever its Redis client raises
        return Finding(
            Level.FAULT,
            "broker",
            f"it cannot be used: {error}",
            "Check that Redis runs, and the host and password in BATCHYARD_BROKER_URL. "
            "Until then jobs are scheduled, but flows and schedules wait.",
        )
    if waiting > _MOST_MESSAGES:
        remedy = "Start a worker, or one more: `batchyard serve worker`. Flows and schedules wait for it."
        return Finding(Level.FAULT, "broker", f"{waiting:,} messages wait for a worker", remedy)
    return Finding(Level.OK, "broker", "Redis answers, and no work is piling up")


def check_log_storage() -> Finding:
    storage = storages["logs"]
    try:
        name = storage.save(f"doctor.{uuid4().hex}", ContentFile(b"doctor"))  # no namespace has a dot
        try:
            with storage.open(name) as file:
                file.read()
        finally:
            storage.delete(name)
    except Exception as error:  # each storage class has errors of its own
        return Finding(
            Level.FAULT,
            "log storage",
            f"it cannot be used: {error}",
            f"Let this user write to {settings.STATE / 'logs'}, or check BATCHYARD_LOG_STORAGE if it is set.",
        )
    return Finding(Level.OK, "log storage", "a file can be written, read and deleted")


def check_mail() -> Finding:
    if not settings.EMAIL_HOST:
        return Finding(Level.OFF, "mail", "none is sent when work ends, as BATCHYARD_EMAIL_HOST is not set")
    server = f"{settings.EMAIL_HOST}:{settings.EMAIL_PORT}"
    try:
        with mail.get_connection():
            return Finding(
                Level.OK,
                "mail",
                f"{server} answers{', and takes the password' * bool(settings.EMAIL_HOST_USER)}",
            )
    except (OSError, ValueError) as error:  # smtplib's and ssl's errors are OSErrors
        remedy = "Check the server, and BATCHYARD_EMAIL_HOST, _PORT, _SECURITY, _USER and _PASSWORD."
        return Finding(Level.FAULT, "mail", f"{server} cannot be used: {error}", remedy)


def check_scheduler() -> Finding:
    held = lease.live().first()
    if held is None:
        remedy = "Start one with `batchyard serve scheduler`, or read the log of the one that should run."
        return Finding(Level.FAULT, "scheduler", "none leads", remedy)
    if held.problem:
        remedy = "It goes on by itself once that is over. Its log says more."
        return Finding(Level.FAULT, "scheduler", f"{held.holder} leads, but {held.problem}", remedy)
    return Finding(Level.OK, "scheduler", f"{held.holder} leads, and sees the cluster")


def check_objects() -> Iterator[Finding]:
    """What the leader has found wrong with single objects. Everything else is scheduled as usual."""
    if not lease.live().exists():
        return
    for line in Installation.objects.get().object_faults:
        yield Finding(Level.WARNING, "objects", line, "Correct or delete it. Other work goes on meanwhile.")
    for job in Job.objects.unfinished().filter(reason_code=requeue.CODE)[:_MOST_JOBS]:
        message = f"job {job.namespace}/{job.name}: {job.reason}"
        yield Finding(Level.WARNING, "objects", message, "The scheduler's log has the traceback.")


def check_volcano() -> Iterator[Finding]:
    if problem := lease.scheduler_status().volcano:
        remedy = "Stop Volcano's controller and scheduler. Batchyard then takes over by itself."
        yield Finding(Level.WARNING, "volcano", f"its objects are not served: {problem}", remedy)
    elif settings.SERVE_VOLCANO and not back_end().has_api_server:
        message = "BATCHYARD_SERVE_VOLCANO has no effect on the local back end"
        yield Finding(Level.WARNING, "volcano", message, "Give Batchyard a cluster, with --kubeconfig.")


def check_back_end() -> Finding | None:
    if (used := Installation.objects.get().cluster) in ("", settings.CLUSTER):
        return None
    return Finding(
        Level.WARNING,
        "cluster",
        f"the scheduler last used the {used} back end, but these settings name {settings.CLUSTER}",
        "Run this with the server's environment, or with its --kubeconfig.",
    )
