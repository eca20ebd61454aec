"""The demo's teams: their users, queues and work. They exist only while `up` is started with `--demo`."""

from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import settings
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from batchyard.accounts.audit import COMMAND_LINE, AuditedChange, audit
from batchyard.accounts.models import User
from batchyard.accounts.users import audited, create_user
from batchyard.apply import apply_manifests
from batchyard.cli.demo.history import add_history
from batchyard.cluster.local.logs import LocalLogs
from batchyard.controller.reconciler.facts import ref_of
from batchyard.core.errors import ApiError
from batchyard.jobs import store
from batchyard.jobs.log_files import drop_logs
from batchyard.jobs.models import Job
from batchyard.leadership import lease
from batchyard.leadership.models import Installation
from batchyard.manifests.field import Field
from batchyard.manifests.files import read_file
from batchyard.manifests.kinds import API_VERSION
from batchyard.queues.models import Queue, Reservation
from batchyard.reports.models import Bucket
from batchyard.teams.memberships import grant
from batchyard.teams.queues import delete_queue
from batchyard.teams.reservations import delete_reservation
from batchyard_client.commands.output import warn

# Each is the name of a queue, of the user who owns the work in it, and of the file that has that work.
TEAMS = ("demo-vision", "demo-speech", "demo-search")

_DOMAIN = "demo.invalid"  # no real address ends so, which tells the demo's users from others of their names
_INSTALLER = User(username=COMMAND_LINE, is_superuser=True)  # never stored; the audit log shows its name
_RESERVATION = "demo-deadline"
_LABELS = {"app.kubernetes.io/part-of": "batchyard-demo"}  # these tell it from a user's own of its name
_HISTORY = timedelta(days=14)
_WORKFLOW_MODELS = ("Schedule", "Flow", "JobTemplate")


def add_teams() -> None:
    """A later start keeps what the user has changed. It submits the work again, and extends the history."""
    with transaction.atomic():
        is_first = not _users().exists()
        if is_first and _is_in_use():
            print("The demo adds its teams and their history only to a new --state folder.", flush=True)
            return
        if is_first:
            _create()
        queues = Queue.objects.values("name")
        teams = {each.username: each for each in _users().filter(is_active=True, username__in=queues)}
        _extend_history(teams)
        _reserve()
        for name, user in teams.items():
            work = [each for each in _manifests(name) if is_first or each["kind"].value in ("Job", "JobFlow")]
            try:
                apply_manifests(user, work)
            except ApiError as error:
                warn(f"the demo goes on without the work of {name}: {error.problems[0].message}")
    print("Queues and users named demo-* are demo data, and a start without --demo removes them.", flush=True)


@transaction.atomic
def remove_teams() -> None:
    """Deletes all that the demo's users own. No scheduler runs yet, so no pod of theirs does either."""
    if not (users := list(_users())):
        return
    for rows in _workflows():
        rows.filter(owner__in=users).delete()
    jobs = list(Job.objects.filter(owner__in=users).values_list("id", flat=True))
    drop_logs(jobs)
    local_logs = LocalLogs(settings.STATE / "pods")  # `drop_logs` knows only this start's back end
    for job in store.load(jobs).values():
        for pod in job.pods.values():
            local_logs.forget(ref_of(job, pod))
    store.purge(jobs)
    Bucket.objects.filter(owner__in=users).delete()
    audit(
        COMMAND_LINE, *(AuditedChange("delete", "User", each.username, "", audited(each)) for each in users)
    )
    _users().delete()
    print("Removed the demo's teams, with their work and history. Your own work is kept.", flush=True)
    for reservation in _reservations():
        delete_reservation(_INSTALLER, reservation)
    for name in (each["metadata"]["name"].text() for each in reversed(_manifests("queues"))):
        try:
            for queue in Queue.objects.filter(name=name):
                delete_queue(_INSTALLER, queue)
        except ApiError as error:
            warn(f"the demo's queue {name} is kept: {error}")


def _users() -> QuerySet[User]:
    return User.objects.filter(
        Q(*(Q(username=each, email=f"{each}@{_DOMAIN}") for each in TEAMS), _connector=Q.OR)
    )


def _reservations() -> QuerySet[Reservation]:
    return Reservation.objects.filter(name=_RESERVATION, manifest__metadata__labels=_LABELS)


def _workflows() -> list[QuerySet[Any]]:
    """The models are named, not imported, since their package is a layer above this one."""
    return [apps.get_model("batchyard_jobflow", each).objects.all() for each in _WORKFLOW_MODELS]


def _is_in_use() -> bool:
    """A database server may be shared with processes that `up` did not start, so it counts as in use."""
    own = (
        Job.objects.all(),
        Queue.objects.exclude(name="default"),
        Installation.objects.exclude(cluster_id=""),
    )
    return (
        bool(settings.DATABASE_URL)
        or User.objects.count() > 1
        or any(each.exists() for each in (*own, *_workflows()))
    )


def _create() -> None:
    """The users get no password and no token."""
    apply_manifests(_INSTALLER, _manifests("queues"))
    for name in TEAMS:
        create_user(_INSTALLER, Field({"username": name, "email": f"{name}@{_DOMAIN}"}))
        grant(_INSTALLER, Field({"queue": name, "user": name, "role": "submitter"}))


def _reserve() -> None:
    """Far enough ahead that no job of the demo meets it. It is moved ahead again only once it has ended."""
    is_taken = Reservation.objects.filter(name=_RESERVATION).exists()
    if is_taken and not _reservations().filter(end__lte=timezone.now()).exists():
        return
    start = timezone.now().replace(minute=0, second=0, microsecond=0) + timedelta(days=3)
    spec = {"queue": "demo-speech", "resources": {"nvidia.com/gpu": 16}}
    times = {"start": start.isoformat(), "end": (start + timedelta(days=1)).isoformat()}
    manifest = {
        "apiVersion": API_VERSION,
        "kind": "Reservation",
        "metadata": {"name": _RESERVATION, "labels": _LABELS},
        "spec": spec | times,
    }
    with suppress(ApiError):  # the user may have changed the queue
        apply_manifests(_INSTALLER, [Field(manifest)])


def _extend_history(teams: dict[str, User]) -> None:
    """From when the demo last ran, so that no GPU counts twice."""
    now, last_run = timezone.now(), lease.watched_at()
    add_history(teams, max(now - _HISTORY, last_run or now - _HISTORY), now)


def _manifests(name: str) -> list[Field]:
    return read_file(str(Path(__file__).with_name(f"{name}.yaml")))
