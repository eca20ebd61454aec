from datetime import datetime
from itertools import pairwise
from typing import Any, NamedTuple
from urllib.parse import urlencode
from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_safe

from batchyard.cluster.pod_spec import all_containers
from batchyard.insights.why import explain
from batchyard.jobs import management
from batchyard.jobs.models import Job
from batchyard.jobs.redaction import Reader
from batchyard.jobs.state import ACTIVE_PHASES, Phase
from batchyard.logs.following import MOST_LOGS
from batchyard.manifests.field import Field, Filled
from batchyard.queues.models import PriorityClass
from batchyard_frontend.pages import back, command, one_of, page_of, user_of
from batchyard_scheduler.model.resources import format_resources

_TABS = ("logs", "pods", "events", "manifest")
_ARGUMENTS = {"scale": ("task", "replicas"), "priority": ("priorityClassName",)}
_COMMANDS = ("suspend", "resume", "restart", "cancel", "delete", *_ARGUMENTS)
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
    tab = request.GET.get("tab") if request.GET.get("tab") in _TABS else _TABS[0]
    reader = Reader(user)
    why, permissions = explain(job, reader), reader.permissions
    context: dict[str, Any] = {
        "job": job,
        "why": why,
        "tab": tab,
        "tabs": _TABS,
        "timeline": (timeline := _timeline(job)),
        "totals": {
            each.phase: sum(s.seconds for s in timeline if s.phase == each.phase) for each in timeline
        },
        "may_manage": permissions.may_manage(job) and bool(job.finished_at or not job.source),
        "may_run": permissions.may_manage(job) and permissions.may_submit(job.queue) and not job.source,
        "is_active": job.phase in ACTIVE_PHASES,
        "is_suspended": job.phase in (Phase.ABORTING, Phase.ABORTED),
        "classes": PriorityClass.objects.order_by("name"),
        "parent": job.parent.partition("/")[::2],
    }
    if tab == "logs":
        context["logs"] = _log_choices(job, request)
    elif tab == "pods":
        page = context["page"] = page_of(request, job.pods.order_by("-attempt", "task", "index"), 100)
        context["pods"] = [(pod, format_resources(pod.request)) for pod in page.rows]
    elif tab == "events":
        page = context["page"] = page_of(request, job.events.order_by("-id"), 100)
        context["events"] = [(event, reader.read_event(event)) for event in page.rows]
    return render(request, "batchyard/jobs/job.html", context)


@command
def job_command(request: HttpRequest, job_id: UUID) -> HttpResponse:
    user = user_of(request)
    job = one_of(Job.objects.visible_to(user), id=job_id)
    name = Field(request.POST.get("command"), ("command",)).required().choice(_COMMANDS)
    arguments = {key: Filled(request.POST.get(key, "")) for key in _ARGUMENTS.get(name, ())}
    management.read_action(name, Field(arguments))(user, job.id)
    if name == "delete":
        messages.success(request, f"Job {job.name} is deleted.")
        return redirect("jobs:list")
    return back(request)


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
            str(phase),
            seconds := (ended - began).total_seconds(),
            f"{(began - start).total_seconds() / whole * 100:.2f}",
            f"{max(seconds / whole * 100, 0.2):.2f}",
        )
        for (began, phase), (ended, _) in pairwise(marks)
    ]


def _log_choices(job: Job, request: HttpRequest) -> dict[str, Any]:
    tasks = job.spec["tasks"]
    count = sum(task["replicas"] * len(all_containers(task["template"]["spec"])) for task in tasks)
    pods = [f"{task['name']}/{index}" for task in tasks for index in range(min(task["replicas"], 500))]
    pod = request.GET.get("pod") or ("" if count <= MOST_LOGS else pods[0])
    query = dict(zip(("task", "index"), pod.split("/"), strict=False)) if pod else {}
    query["attempt"] = request.GET.get("attempt", "")
    attempts = job.pods.order_by("attempt").values_list("attempt", flat=True).distinct()
    return {
        "pods": pods if pod in ("", *pods) else [*pods, pod],
        "pod": pod,
        "has_all": count <= MOST_LOGS,
        "attempts": [str(each) for each in attempts],
        "query": urlencode({key: value for key, value in query.items() if value}),
    }
