from typing import Any
from uuid import UUID

from django.contrib import messages
from django.db.models import F, Q, QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_safe

from batchyard.accounts.models import User
from batchyard.core.errors import Invalid
from batchyard.jobs import management
from batchyard.jobs.models import Job
from batchyard.jobs.reasons import why_waiting
from batchyard.jobs.redaction import Reader
from batchyard.jobs.state import FINAL_PHASES, Phase
from batchyard.manifests.field import Field
from batchyard.queues.permissions import Permissions
from batchyard_frontend.pages import command, page_of, user_of

BULK_COMMANDS = ("suspend", "resume", "restart", "cancel", "delete")

_SORTS = {"name": "name", "phase": "phase", "queue": "queue", "priority": "priority", "submitted": "id"}
_UNFINISHED = "Unfinished"


@require_safe
def job_list(request: HttpRequest) -> HttpResponse:
    user, sort = user_of(request), request.GET.get("sort", "")
    sort = sort if sort.removeprefix("-") in _SORTS else "-submitted"
    column, is_descending = _SORTS[sort.removeprefix("-")], sort.startswith("-")
    order = [F(each).desc() if is_descending else F(each).asc() for each in dict.fromkeys((column, "id"))]
    # Ids first: sorting or skipping whole rows costs far more.
    page = page_of(request, _matching(user, request.GET).order_by(*order).values_list("id", flat=True))
    jobs = Job.objects.select_related("owner", "diagnosis").defer("spec", "labels", "annotations", "measured")
    found, reader = jobs.in_bulk(page.rows), Reader(user)
    context = {
        "page": page,
        "jobs": [(found[key], why_waiting(found[key], reader).message) for key in page.rows if key in found],
        "sorts": {key: _heading(key, sort) for key in _SORTS},
        "phases": [_UNFINISHED, *Phase],
        "queues": reader.permissions.known_queues(),
        "commands": BULK_COMMANDS,
        "is_filtered": any(request.GET.get(key) for key in ("q", "phase", "queue", "owner", "parent")),
    }
    return render(request, "batchyard/jobs/list.html", context)


@command
def bulk(request: HttpRequest) -> HttpResponse:
    """Shows what the command would do. Only the jobs that were shown are changed when that is confirmed."""
    user, form = user_of(request), request.POST
    name = Field(form.get("command"), ("command",)).required().choice(BULK_COMMANDS)
    filters = QueryDict(form.get("filters", ""))
    jobs = _matching(user, filters) if form.get("all") else _selected(user, form.getlist("job"))
    is_confirmed, address = bool(form.get("confirmed")), f"{reverse('jobs:list')}?{filters.urlencode()}"
    outcomes = management.act_on_all(user, jobs, management.read_action(name, Field(None)), not is_confirmed)
    suited = [each for each in outcomes if not each.error]
    if not is_confirmed:
        context = {"command": name, "outcomes": outcomes, "suited": suited, "address": address}
        ids = " ".join(str(each.id) for each in suited)
        return render(request, "batchyard/jobs/confirm.html", context | {"ids": ids})
    messages.success(request, f"{name.title()}: done for {len(suited)} of {len(outcomes)}.")
    for error in [each.error for each in outcomes if each.error][:5]:
        messages.error(request, error)
    return redirect(address)


def _matching(user: User, query: QueryDict) -> QuerySet[Job]:
    jobs = Job.objects.visible_to(user)
    if "\0" in "".join(map(str, query.values())):
        raise Invalid("a filter holds a NUL character")
    if text := query.get("q", "").strip():
        jobs = jobs.filter(Q(id=key) if (key := _as_id(text)) else Q(name__contains=text.lower()[:100]))
    if (phase := query.get("phase")) == _UNFINISHED:
        jobs = jobs.filter(phase__in=[each for each in Phase if each not in FINAL_PHASES])
    elif phase:
        jobs = jobs.filter(phase=phase)
    if queue := query.get("queue"):
        jobs = Permissions(user).within(jobs, queue)
    exact = {"owner": "owner__username", "parent": "parent"}
    return jobs.filter(**{column: query[key] for key, column in exact.items() if query.get(key)})


def _selected(user: User, given: list[str]) -> QuerySet[Job]:
    if not (ids := [key for text in given for word in text.split() if (key := _as_id(word))]):
        raise Invalid("Select some jobs first.")
    return Job.objects.visible_to(user).filter(id__in=ids[: management.MAX_BULK + 1])


def _as_id(text: str) -> UUID | None:
    try:
        return UUID(text)
    except ValueError:
        return None


def _heading(key: str, sort: str) -> dict[str, Any]:
    state = {key: "ascending", f"-{key}": "descending"}.get(sort)
    return {"label": key.title(), "state": state, "next": f"-{key}" if sort == key else key}
