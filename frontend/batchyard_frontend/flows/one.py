from typing import Any
from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods, require_safe

from batchyard.core.errors import ApiError, Forbidden
from batchyard.jobs.models import Job
from batchyard.jobs.reasons import why_waiting
from batchyard.jobs.redaction import Reader
from batchyard.manifests.field import Field
from batchyard.queues.permissions import Permissions
from batchyard_frontend.flows.clone_form import CloneForm
from batchyard_frontend.flows.graph import Outline, draw, groups_of, most_urgent, outlines
from batchyard_frontend.flows.offers import offers
from batchyard_frontend.flows.progress import Progress
from batchyard_frontend.pages import back, command, one_of, page_of, show_error, user_of
from batchyard_jobflow.flows import actions
from batchyard_jobflow.job_templates.references import as_text
from batchyard_jobflow.models import OPEN_PHASES, Flow, FlowPhase, StepPhase

_TABS = ("graph", "steps", "manifest")
_ATTEMPTS_SHOWN = 5


@require_safe
def flow_page(request: HttpRequest, flow_id: UUID) -> HttpResponse:
    flow = _visible(request, flow_id)
    tab = request.GET.get("tab") if request.GET.get("tab") in _TABS else _TABS[0]
    parameters = flow.inputs.filter(key__startswith="params.").order_by("id").values_list("key", "content")
    context: dict[str, Any] = {
        "flow": flow,
        "progress": Progress(flow.counts),
        "parameters": [(key.removeprefix("params."), as_text(value)) for key, value in parameters],
        "schedule": flow.parent.partition("/")[2],
        "can_retry": flow.phase in (FlowPhase.FAILED, FlowPhase.ABORTED),
        "tab": tab,
        "tabs": _TABS,
    }
    if tab != "manifest":
        context |= (_graph if tab == "graph" else _table)(request, flow)
    return render(request, "batchyard/flows/flow.html", context | offers(Permissions(user_of(request)), flow))


@command
def flow_command(request: HttpRequest, flow_id: UUID) -> HttpResponse:
    user, flow = user_of(request), _visible(request, flow_id)
    name = Field(request.POST.get("command"), ("command",)).required().choice([*actions.COMMANDS, "delete"])
    if name == "delete":
        actions.delete_flow(user, flow)
        messages.success(request, f"Flow {flow.name} is deleted.")
        return redirect("flows:list")
    actions.command_flow(user, flow, name)
    return back(request)


@require_http_methods(["GET", "HEAD", "POST"])
def clone(request: HttpRequest, flow_id: UUID) -> HttpResponse:
    user, flow = user_of(request), _visible(request, flow_id)
    if not offers(Permissions(user), flow)["may_run"]:
        raise Forbidden(f"only a submitter of its queues may clone flow {flow.name}")
    form = CloneForm(flow.manifest["spec"]["parameters"], request.POST if request.method == "POST" else None)
    if form.is_valid():
        try:
            return redirect("flows:flow", actions.clone_flow(user, flow, Field(form.arguments())).id)
        except ApiError as error:
            show_error(form, error, form.field_for)
    return render(request, "batchyard/flows/clone.html", {"flow": flow, "form": form})


def _visible(request: HttpRequest, flow_id: UUID) -> Flow:
    flow: Flow = one_of(Flow.objects.visible_to(user_of(request)).select_related("owner"), id=flow_id)
    return flow


def _graph(request: HttpRequest, flow: Flow) -> dict[str, Any]:
    steps = outlines(flow)
    chosen = steps.get(request.GET.get("step", "")) or most_urgent(list(steps.values()))
    step = one_of(flow.steps.defer("dependents"), id=chosen.id)
    items, phase = step.items.order_by("index").defer("outputs"), request.GET.get("phase")
    page = page_of(request, items.filter(phase=phase) if phase else items, 25)
    ids = [each["id"] for item in page.rows for each in item.jobs[-_ATTEMPTS_SHOWN:]]
    jobs = (
        Job.objects.visible_to(user_of(request)).filter(id__in=ids).select_related("diagnosis").defer("spec")
    )
    found, reader = {str(job.id): job for job in jobs}, Reader(user_of(request))
    return {
        "drawing": draw(flow, groups_of(steps), chosen.name),
        "step": step,
        "fans_out": chosen.fans_out,
        "detail": _detail(flow, steps, chosen),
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
    return {
        "page": page,
        "phases": list(StepPhase),
        "steps": [(each, _detail(flow, steps, each)) for each in page.rows],
    }


def _detail(flow: Flow, steps: dict[str, Outline], step: Outline) -> str:
    if step.phase != StepPhase.PENDING:
        return step.message
    if awaited := [name for name in step.depends_on if steps[name].phase in OPEN_PHASES]:
        return f"it waits for {', '.join(awaited[:3])}" + (
            f" and {len(awaited) - 3:,} more" * (len(awaited) > 3)
        )
    return "the flow is suspended" if flow.phase == FlowPhase.SUSPENDED else ""
