"""A command on many jobs: first what it would do, and then just that."""

from collections import defaultdict
from typing import Any, NamedTuple
from uuid import UUID

from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse

from batchyard.accounts.models import User
from batchyard.core.errors import Invalid
from batchyard.jobs import management
from batchyard.jobs.management import Action, Outcome
from batchyard.jobs.models import Job
from batchyard.manifests.field import Field
from batchyard_client.wording import job_state
from batchyard_frontend.jobs.filters import JobFilter, as_id
from batchyard_frontend.jobs.offers import SUITED_PHASES, unchanged_from
from batchyard_frontend.pages import command, user_of

_RESULTS = {
    "suspend": "Suspended",
    "resume": "Pending",
    "restart": "Pending",
    "cancel": "Cancelled",
    "delete": "Deleted",
}
_REFUSALS_SHOWN = 5


class Row(NamedTuple):
    job: Job
    refusal: str  # why the command leaves it alone


@command
def bulk(request: HttpRequest) -> HttpResponse:
    user, form = user_of(request), request.POST
    name = Field(form.get("command"), ("command",)).required().choice(tuple(SUITED_PHASES))
    action, query = management.read_action(name, Field(None)), QueryDict(form.get("filters", ""))
    chosen, address = JobFilter.read(query), f"{reverse('jobs:list')}?{query.urlencode()}"
    matching = chosen.jobs(user)
    given = _phases_of(matching) if form.get("all") else _read_ids(form.getlist("job"))
    if len(given) > management.MAX_BULK:
        raise Invalid(f"A command takes at most {management.MAX_BULK:,} jobs; narrow the filter.")
    if form.get("confirmed"):
        _report(request, name, _act(user, given, action), len(given))
        return redirect(address)
    rows = _preview(user, list(given), matching, name, action)
    suited = [job for job, refusal in rows if not refusal]
    context: dict[str, Any] = {
        "command": name,
        "result": _RESULTS[name],
        "rows": sorted(rows, key=lambda row: bool(row.refusal)),
        "suited": suited,
        "failing_steps": {
            job
            for job in suited
            if name in ("cancel", "delete") and job.parent.startswith("flow/") and not job.finished_at
        },
        "deleted": len(given) - len(rows),
        "ids": " ".join(f"{job.id}:{job.phase}" for job in suited),
        "scope": form.get("all") and (chosen.in_words() or "no filter"),
        "filters": query.urlencode(),
        "address": address,
        "ticks": chosen.ticks_key(),
    }
    return render(request, "batchyard/jobs/confirm.html", context)


def _phases_of(jobs: QuerySet[Job]) -> dict[UUID, str]:
    return dict(jobs.values_list("id", "phase")[: management.MAX_BULK + 1])


def _read_ids(texts: list[str]) -> dict[UUID, str]:
    """The list sends ids. The confirmation sends `ID:PHASE`, with the phase that it showed."""
    words = (word.partition(":") for text in texts for word in text.split())
    if not (given := {key: phase for text, _, phase in words if (key := as_id(text))}):
        raise Invalid("Select some jobs first.")
    return given


def _preview(user: User, ids: list[UUID], matching: QuerySet[Job], name: str, action: Action) -> list[Row]:
    found = Job.objects.visible_to(user).filter(id__in=ids).select_related("owner").order_by("-id")
    jobs = list(found.only("name", "phase", "queue", "parent", "finished_at", "owner__username"))
    listed = set(matching.filter(id__in=ids).values_list("id", flat=True))
    suited = [job.id for job in jobs if job.id in listed and job.phase in SUITED_PHASES[name]]
    tried = management.act_on_all(user, Job.objects.filter(id__in=suited), action, dry_run=True)
    errors = {each.id: each.error for each in tried}

    def refusal(job: Job) -> str:
        if job.id not in listed:
            return "it no longer matches the filter"
        return errors.get(job.id, f"it is {job_state(job.phase)}")

    return [Row(job, refusal(job)) for job in jobs]


def _act(user: User, seen: dict[UUID, str], action: Action) -> list[Outcome]:
    by_phase = defaultdict(list)
    for key, phase in seen.items():
        by_phase[phase].append(key)
    outcomes = []
    for phase, ids in by_phase.items():
        jobs = Job.objects.visible_to(user).filter(id__in=ids)
        outcomes += management.act_on_all(
            user, jobs, management.only_in(unchanged_from(phase), action), False
        )
    return outcomes


def _report(request: HttpRequest, name: str, outcomes: list[Outcome], asked: int) -> None:
    refusals = [each.error for each in outcomes if each.error]
    done = len(outcomes) - len(refusals)
    level = messages.SUCCESS if done == asked else messages.WARNING
    deleted = f" {asked - len(outcomes)} had been deleted." if len(outcomes) < asked else ""
    messages.add_message(request, level, f"{name.title()}: done for {done} of {asked}.{deleted}")
    for refusal in refusals[:_REFUSALS_SHOWN]:
        messages.warning(request, f"{refusal[0].upper()}{refusal[1:]}.")
    if len(refusals) > _REFUSALS_SHOWN:
        messages.warning(request, f"{len(refusals) - _REFUSALS_SHOWN} more were left alone.")
