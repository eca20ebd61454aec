from typing import Any

from django.db.models import F
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from batchyard.jobs.models import Job
from batchyard.jobs.reasons import why_waiting
from batchyard.jobs.redaction import Reader
from batchyard_frontend.jobs.filters import AGES, STATES, JobFilter
from batchyard_frontend.jobs.offers import SUITED_PHASES
from batchyard_frontend.pages import page_of, user_of

_SORTS = {"name": "name", "phase": "phase", "queue": "queue", "priority": "priority", "submitted": "id"}


@require_safe
def job_list(request: HttpRequest) -> HttpResponse:
    user, chosen, sort = user_of(request), JobFilter.read(request.GET), request.GET.get("sort", "")
    sort = sort if sort.removeprefix("-") in _SORTS else "-submitted"
    column, is_descending = _SORTS[sort.removeprefix("-")], sort.startswith("-")
    order = [F(each).desc() if is_descending else F(each).asc() for each in dict.fromkeys((column, "id"))]
    # Ids first: sorting or skipping whole rows costs far more.
    page = page_of(request, chosen.jobs(user).order_by(*order).values_list("id", flat=True))
    jobs = Job.objects.select_related("owner", "diagnosis").defer("spec", "annotations", "measured")
    found, reader = jobs.in_bulk(page.rows), Reader(user)
    context = {
        "page": page,
        "jobs": [(found[key], why_waiting(found[key], reader).message) for key in page.rows if key in found],
        "sorts": {key: _heading(key, sort) for key in _SORTS},
        "filter": chosen,
        # A value that only the address names is listed too, or its menu would read "Any".
        "phases": dict.fromkeys(filter(None, (*STATES, chosen.phase))),
        "queues": dict.fromkeys(filter(None, (*reader.permissions.known_queues(), chosen.queue))),
        "ages": dict.fromkeys(filter(None, (*AGES, chosen.since))),
        "commands": list(SUITED_PHASES),
        "ticks": chosen.ticks_key(),
    }
    return render(request, "batchyard/jobs/list.html", context)


def _heading(key: str, sort: str) -> dict[str, Any]:
    state = {key: "ascending", f"-{key}": "descending"}.get(sort)
    return {"label": key.title(), "state": state, "next": f"-{key}" if sort == key else key}
