from datetime import UTC, datetime
from itertools import pairwise
from typing import Any, NamedTuple
from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_safe

from batchyard.core.errors import Forbidden
from batchyard.insights.why import explain
from batchyard.jobs import management
from batchyard.jobs.dependencies import describe_dependencies
from batchyard.jobs.models import Job, Pod
from batchyard.jobs.redaction import Reader
from batchyard.jobs.spec import TaskSpec
from batchyard.jobs.state import Phase, PodPhase
from batchyard.manifests.field import Field, Filled
from batchyard.queues.models import PriorityClass
from batchyard.queues.permissions import Permissions
from batchyard.reports.models import JobUse, Node
from batchyard.shell.access import check_may_enter
from batchyard_client.wording import job_state
from batchyard_frontend.flows.parents import parent_of
from batchyard_frontend.jobs.artifacts import artifact_tab
from batchyard_frontend.jobs.logs import log_tab
from batchyard_frontend.jobs.offers import SUITED_PHASES, unchanged_from
from batchyard_frontend.jobs.resizing import RESIZE_FIELDS, resizing_in
from batchyard_frontend.jobs.use import use_charts
from batchyard_frontend.pages import back, command, one_of, page_of, user_of
from batchyard_frontend.submit.submission_form import queue_choices
from batchyard_scheduler.model.devices import GPU
from batchyard_scheduler.model.pod_size import pod_request
from batchyard_scheduler.model.quantity import GPU_MEMORY
from batchyard_scheduler.model.resources import Resources, format_resources

_ARGUMENTS = {
    "scale": ("task", "replicas"),
    "priority": ("priorityClassName",),
    "edit": ("queue", *RESIZE_FIELDS),
}
_COMMANDS = (*SUITED_PHASES, *_ARGUMENTS)
_PODS_LISTED = 500
_PHASES_DRAWN = 200


class Stretch(NamedTuple):
    phase: str
    seconds: float
    left: str  # these two are percentages
    width: str


@require_safe
def job_page(request: HttpRequest, job_id: UUID) -> HttpResponse:
    user = user_of(request)
    job = one_of(Job.objects.visible_to(user).select_related("owner", "diagnosis"), id=job_id)
    reader = Reader(user)
    has_shell = not job.finished_at and reader.permissions.may_manage(job)
    tabs = [
        "logs",
        *["artifacts"] * ("artifacts" in job.spec),
        *["shell"] * has_shell,
        "pods",
        *["use"] * bool(use := JobUse.objects.filter(job=job).first()),
        "events",
        "manifest",
    ]
    tab = request.GET.get("tab") if request.GET.get("tab") in tabs else tabs[0]
    why, permissions = explain(job, reader), reader.permissions
    context: dict[str, Any] = {
        "job": job,
        "why": why,
        "tab": tab,
        "tabs": tabs,
        "timeline": (timeline := _timeline(job)),
        "totals": {
            each.phase: sum(s.seconds for s in timeline if s.phase == each.phase) for each in timeline
        },
        "may_manage": permissions.may_manage(job) and bool(job.finished_at or not job.source),
        "may_run": permissions.may_manage(job) and permissions.may_submit(job.queue) and not job.source,
        "offers": [name for name, phases in SUITED_PHASES.items() if job.phase in phases],
        "classes": (classes := list(PriorityClass.objects.order_by("name"))),
        # A class may have been changed or deleted since it gave the job its priority.
        "has_class": (job.spec.get("priorityClassName"), job.priority)
        in [(each.name, each.manifest["value"]) for each in classes],
        "parent": parent_of(user, job.parent),
        "knows_queue": job.queue in permissions.known_queues(),
        "requests": _requests(job),
        "use": use,
        "is_idle": use and use.warned_at and job.phase == Phase.RUNNING,
        "has_lost_files": "artifacts" in job.spec and job.artifacts_set.filter(has_loss=True).exists(),
        "after": describe_dependencies(job.id, user) if "after" in job.spec else [],
    }
    if context["may_run"] and job.phase in (Phase.PENDING, Phase.ABORTED):
        context |= {"resize_fields": RESIZE_FIELDS, "queues": queue_choices(permissions)}
    if tab == "logs":
        context["logs"] = log_tab(job, request.GET)
    elif tab == "shell":
        context |= _shell_tab(permissions, job)
    elif tab == "artifacts":
        context |= artifact_tab(request, job)
    elif tab == "pods":
        page = context["page"] = page_of(request, job.pods.order_by("-attempt", "task", "index"), 100)
        context["pods"] = _pod_rows(page.rows)
    elif use and tab == "use":
        context |= {"charts": use_charts(use), "charted_since": datetime.fromtimestamp(use.start, UTC)}
    elif tab == "events":
        page = context["page"] = page_of(request, job.events.order_by("-id"), 100)
        context["events"] = [(event, reader.read_event(event)) for event in page.rows]
    return render(request, "batchyard/jobs/job.html", context)


@command
def job_command(request: HttpRequest, job_id: UUID) -> HttpResponse:
    user = user_of(request)
    job = one_of(Job.objects.visible_to(user), id=job_id)
    name = Field(request.POST.get("command"), ("command",)).required().choice(_COMMANDS)
    arguments: dict[str, Any] = {key: Filled(request.POST.get(key, "")) for key in _ARGUMENTS.get(name, ())}
    if name == "edit":
        arguments = resizing_in(arguments)
    action = management.read_action(name, Field(arguments))
    if seen := request.POST.get("seen"):
        action = management.only_in(unchanged_from(seen), action)
    action(user, job.id)
    if name == "delete":
        messages.success(request, f"Job {job.name} is deleted.")
        return redirect("jobs:list")
    return back(request)


def _shell_tab(permissions: Permissions, job: Job) -> dict[str, Any]:
    try:
        check_may_enter(permissions, job)
    except Forbidden as refusal:
        return {"refusal": str(refusal)}
    running = job.pods.filter(gone=False, phase=PodPhase.RUNNING).order_by("task", "index")
    return {"running": running.values_list("task", "index")[:_PODS_LISTED]}


def _timeline(job: Job) -> list[Stretch]:
    changes = job.events.filter(type__in=list(Phase)).order_by("-id").values_list("at", "type")
    marks: list[tuple[datetime, str]] = list(changes[:_PHASES_DRAWN])[::-1]
    if len(marks) < _PHASES_DRAWN:
        marks.insert(0, (job.submitted_at, Phase.PENDING))
    if not job.finished_at:
        marks.append((timezone.now(), ""))
    start, whole = marks[0][0], (marks[-1][0] - marks[0][0]).total_seconds() or 1
    return [
        Stretch(
            job_state(str(phase)),
            seconds := (ended - began).total_seconds(),
            f"{(began - start).total_seconds() / whole * 100:.2f}",
            f"{max(seconds / whole * 100, 0.2):.2f}",
        )
        for (began, phase), (ended, _) in pairwise(marks)
    ]


def _requests(job: Job) -> list[tuple[TaskSpec, dict[str, str]]]:
    """What each pod of each task asks for, with what the cluster's admission adds once that is known."""

    def request(task: TaskSpec) -> Resources:
        measured = (job.measured or {}).get(task["name"])
        written = pod_request(task["template"]["spec"])
        shares = {name: written[name] for name in (GPU, GPU_MEMORY) if name in written}
        return shares | measured["request"] if measured else written

    return [(task, format_resources(request(task))) for task in job.spec["tasks"] if task["replicas"]]


def _pod_rows(pods: list[Pod]) -> list[dict[str, Any]]:
    nodes = set(Node.objects.filter(id__in={pod.node for pod in pods}).values_list("id", flat=True))
    return [
        {"pod": pod, "request": format_resources(pod.request), "has_node": pod.node in nodes} for pod in pods
    ]
