from typing import Any
from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_safe

from batchyard.jobs.dependencies import describe_dependencies
from batchyard.jobs.models import Job
from batchyard.jobs.reasons import why_waiting
from batchyard.jobs.redaction import Reader
from batchyard.manifests.field import Field
from batchyard.queues.permissions import Permissions
from batchyard_frontend.flows.buttons import offers, run_command
from batchyard_frontend.flows.graph import draw, groups_of, step_to_follow
from batchyard_frontend.flows.items import items_tab
from batchyard_frontend.flows.parents import parent_of
from batchyard_frontend.flows.progress import Progress
from batchyard_frontend.jobs.resizing import RESIZE_FIELDS, resizing_in
from batchyard_frontend.pages import back, command, one_of, page_of, user_of
from batchyard_jobflow.confirmations import seen_of
from batchyard_jobflow.flows import actions
from batchyard_jobflow.flows.report import Details, outlines
from batchyard_jobflow.job_templates.references import as_text
from batchyard_jobflow.models import Flow, FlowPhase, StepPhase

_ATTEMPTS_SHOWN = 5


@require_safe
def flow_page(request: HttpRequest, flow_id: UUID) -> HttpResponse:
    flow = _visible(request, flow_id)
    fanning = list(
        flow.steps.filter(definition__has_key="forEach").order_by("id").values_list("name", flat=True)
    )
    tabs = (
        ["items", "manifest"] if flow.is_sweep else ["graph", "steps", *["items"] * bool(fanning), "manifest"]
    )
    tab = request.GET.get("tab") if request.GET.get("tab") in tabs else tabs[0]
    has_failed_items = bool(flow.item_counts and flow.item_counts.get(StepPhase.FAILED)) and not flow.halt
    parameters = flow.inputs.filter(key__startswith="params.").order_by("id").values_list("key", "content")
    context: dict[str, Any] = {
        "flow": flow,
        "progress": Progress(flow.item_counts or flow.counts),
        "parameters": [(key.removeprefix("params."), as_text(value)) for key, value in parameters],
        "parent": parent_of(user_of(request), flow.parent),
        "after": describe_dependencies(flow.id, user_of(request)),
        "seen": seen_of(flow),
        "can_retry": flow.phase in (FlowPhase.FAILED, FlowPhase.ABORTED) or has_failed_items,
        "resize_fields": RESIZE_FIELDS,
        "tab": tab,
        "tabs": tabs,
    }
    if tab == "items":
        context |= items_tab(request, flow, fanning)
    elif tab != "manifest":
        context |= (_graph if tab == "graph" else _table)(request, flow)
    return render(request, "batchyard/flows/flow.html", context | offers(Permissions(user_of(request)), flow))


@command
def flow_command(request: HttpRequest, flow_id: UUID) -> HttpResponse:
    user, flow = user_of(request), _visible(request, flow_id)

    def run(name: str) -> HttpResponse:
        if name == "delete":
            actions.delete_flow(user, flow)
            messages.success(request, f"Flow {flow.name} is deleted.")
            return redirect("flows:list")
        posted = {key: request.POST.get(key, "") for key in RESIZE_FIELDS if name == "retry"}
        actions.command_flow(user, flow, name, Field(resizing_in(posted)))
        return back(request)

    return run_command(request, flow, [*actions.COMMANDS, "delete"], run)


def _visible(request: HttpRequest, flow_id: UUID) -> Flow:
    flow: Flow = one_of(Flow.objects.visible_to(user_of(request)).select_related("owner"), id=flow_id)
    return flow


def _graph(request: HttpRequest, flow: Flow) -> dict[str, Any]:
    steps = outlines(flow)
    chosen = steps.get(request.GET.get("step", "")) or step_to_follow(list(steps.values()))
    step = one_of(flow.steps.defer("dependents"), id=chosen.id)
    items, phase = step.items.order_by("index").defer("outputs"), request.GET.get("phase")
    page = page_of(request, items.filter(phase=phase) if phase else items, 25)
    earlier = [str(each) for each in step.earlier_jobs.order_by("-id").values_list("job", flat=True)]
    ids = [each["id"] for item in page.rows for each in item.jobs[-_ATTEMPTS_SHOWN:]]
    ids += earlier[:_ATTEMPTS_SHOWN]
    jobs = (
        Job.objects.visible_to(user_of(request)).filter(id__in=ids).select_related("diagnosis").defer("spec")
    )
    found, reader = {str(job.id): job for job in jobs}, Reader(user_of(request))
    return {
        "drawing": draw(flow, groups_of(steps), chosen.name),
        "step": step,
        "fans_out": chosen.fans_out,
        "detail": Details(flow, steps, reader)(chosen),
        "earlier_jobs": [found.get(each) for each in earlier[:_ATTEMPTS_SHOWN]],
        "more_earlier_jobs": len(earlier[_ATTEMPTS_SHOWN:]),
        "before": [steps[name] for name in chosen.depends_on],
        "outputs": [(key, as_text(value)) for key, value in step.outputs.items()],
        "item_phases": list(StepPhase),
        "page": page,
        "items": [
            {
                "item": item,
                "value": as_text(item.value),
                "jobs": [found.get(each["id"]) for each in item.jobs[-_ATTEMPTS_SHOWN:]][::-1],
                "earlier": len(item.jobs[:-_ATTEMPTS_SHOWN]),
                "reason": why_waiting(job, reader).message if (job := found.get(str(item.job))) else "",
            }
            for item in page.rows
        ],
    }


def _table(request: HttpRequest, flow: Flow) -> dict[str, Any]:
    steps, query = outlines(flow), request.GET
    rows = groups_of(steps).get(query["like"], []) if query.get("like") else steps.values()
    text, phase = query.get("q", "").strip().lower(), query.get("phase")
    page = page_of(request, [each for each in rows if text in each.name and phase in (each.phase, None, "")])
    detail = Details(flow, steps, Reader(user_of(request)))
    return {
        "page": page,
        "phases": list(StepPhase),
        "steps": [(each, detail(each)) for each in page.rows],
    }
