from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from batchyard.queues.permissions import Permissions
from batchyard_frontend.flows.buttons import may_submit_anywhere
from batchyard_frontend.flows.progress import Progress
from batchyard_frontend.flows.schedules import next_times
from batchyard_frontend.jobs.filters import AGES, narrowed
from batchyard_frontend.pages import page_of, user_of
from batchyard_jobflow.models import Flow, FlowPhase, JobTemplate, Schedule

_UNFINISHED = "Unfinished"


@require_safe
def flow_list(request: HttpRequest) -> HttpResponse:
    flows = Flow.objects.visible_to(user_of(request)).order_by("-id")
    if phase := request.GET.get("phase"):
        flows = flows.filter(finished_at=None) if phase == _UNFINISHED else flows.filter(phase=phase)
    if parent := request.GET.get("parent"):
        flows = flows.filter(parent=parent)
    labels, since = (request.GET.get(key, "").strip() for key in ("labels", "since"))
    context = _listed(request, narrowed(flows, labels, since))
    context["ages"] = dict.fromkeys(filter(None, (*AGES, since)))
    context["phases"] = [_UNFINISHED, *FlowPhase]
    context["rows"] = [(flow, Progress(flow.item_counts or flow.counts)) for flow in context["page"].rows]
    return render(request, "batchyard/flows/list.html", context)


@require_safe
def template_list(request: HttpRequest) -> HttpResponse:
    templates = JobTemplate.objects.visible_to(user_of(request)).order_by("name", "id")
    return render(request, "batchyard/flows/templates.html", _listed(request, templates))


@require_safe
def schedule_list(request: HttpRequest) -> HttpResponse:
    context = _listed(request, Schedule.objects.visible_to(user_of(request)).order_by("name", "id"))
    context["rows"] = [(schedule, next_times(schedule, 1)) for schedule in context["page"].rows]
    return render(request, "batchyard/flows/schedules.html", context)


def _listed(request: HttpRequest, rows: QuerySet[Any]) -> dict[str, Any]:
    permissions, query = Permissions(user_of(request)), request.GET
    if text := query.get("q", "").strip():
        rows = rows.filter(name__contains=text.lower()[:100])
    if queue := query.get("queue"):
        rows = permissions.within(rows, queue)
    if owner := query.get("owner"):
        rows = rows.filter(owner__username=owner)
    return {
        "page": page_of(request, rows.select_related("owner")),
        "may_add": may_submit_anywhere(permissions),
        "queues": permissions.known_queues(),
        "is_filtered": any(
            query.get(key) for key in ("q", "phase", "queue", "owner", "parent", "labels", "since")
        ),
    }
