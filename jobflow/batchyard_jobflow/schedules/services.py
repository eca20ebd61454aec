import secrets

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.models import User
from batchyard.jobs.access import fit_to_queue
from batchyard.jobs.state import AT_ONCE
from batchyard.jobs.submission import check_job
from batchyard.leadership.wakeups import send_on_commit
from batchyard.manifests.kinds import Admitted, Applied
from batchyard.queues.permissions import Permissions
from batchyard.webhooks.mail import warn_if_undeliverable
from batchyard_jobflow.changes import note_change
from batchyard_jobflow.declared import check_may_change, store
from batchyard_jobflow.flows.services import Provenance, check_flow
from batchyard_jobflow.job_templates.rendering import draft_job
from batchyard_jobflow.models import JobTemplate, Schedule
from batchyard_jobflow.schedules.firing import Started, locked, start_run
from batchyard_jobflow.schedules.spec import CronJobManifest


@transaction.atomic
def apply_schedules(user: User, batch: list[Admitted[CronJobManifest]]) -> list[Applied]:
    results = []
    for each in batch:
        earlier = Schedule.objects.filter(
            name=each.name, namespace=each.manifest["metadata"]["namespace"]
        ).first()
        # An admin who changes another user's schedule may have other templates of the same names.
        kept = earlier.template_owners if earlier and earlier.owner_id != user.pk else {}
        templates, queue = _check(user, each, Provenance(template_owners=kept))
        schedule, applied = store(Schedule, user, each, queue)
        owners = {name: template.owner_id for name, template in templates.items()}
        if applied.action == "unchanged" and owners != schedule.template_owners:
            changes = ({"templateOwners": ids} for ids in (schedule.template_owners, owners))
            audit(user.username, AuditedChange("change", "CronJob", schedule.name, queue, *changes))
            applied = applied._replace(action="configured")
        schedule.template_owners = owners
        if applied.action != "unchanged":
            if not earlier or _timetable_in(earlier.manifest) != _timetable_in(each.manifest):
                schedule.handled_until = timezone.now()  # a new timetable owes nothing for the past
            _save(schedule)
        results.append(applied)
    return results


@transaction.atomic
def suspend_schedule(user: User, schedule: Schedule, suspend: bool) -> Schedule:
    check_may_change(user, schedule := locked(schedule.id))
    states = ({"suspend": each} for each in (schedule.is_suspended, suspend))
    audit(
        user.username,
        AuditedChange("suspend" if suspend else "resume", "CronJob", schedule.name, schedule.queue, *states),
    )
    schedule.manifest["spec"]["suspend"] = suspend
    _save(schedule)
    return schedule


@transaction.atomic
def trigger_schedule(user: User, schedule: Schedule) -> Started:
    """Starts a run now, whatever its timetable and its concurrency policy."""
    check_may_change(user, schedule := locked(schedule.id))
    started = start_run(schedule, f"-{secrets.token_hex(3)}", timezone.now())
    note_change(schedule)
    audit(
        user.username,
        AuditedChange("trigger", "CronJob", schedule.name, schedule.queue, None, {"run": started.name}),
    )
    return started


def _check(
    user: User, admitted: Admitted[CronJobManifest], provenance: Provenance
) -> tuple[dict[str, JobTemplate], str]:
    """Gives the templates that it names, and its queue."""
    metadata, spec, written = (
        admitted.manifest["metadata"],
        admitted.manifest["spec"],
        admitted.origin["spec"],
    )
    if "flowTemplate" in spec:
        return check_flow(
            user, written["flowTemplate"]["spec"], spec["flowTemplate"]["spec"], metadata, provenance
        )
    job = spec["jobTemplate"]["spec"]
    permissions, draft = (
        Permissions(user),
        draft_job(written["jobTemplate"]["spec"].holding(job), metadata, False),
    )
    check_job(permissions, fit_to_queue(permissions.policy, draft))
    if "mail" in job:
        warn_if_undeliverable(user, draft.origin["spec"]["mail"])
    return {}, job["queue"]


def _save(schedule: Schedule) -> None:
    schedule.due_at = AT_ONCE
    schedule.save()
    send_on_commit(settings.OUTBOX_TASK)


def _timetable_in(manifest: CronJobManifest) -> tuple[str, ...]:
    return manifest["apiVersion"], manifest["spec"]["schedule"], manifest["spec"]["timeZone"]
