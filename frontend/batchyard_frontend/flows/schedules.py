from datetime import datetime
from itertools import islice
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from django.contrib import messages
from django.db.models import Value
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_safe

from batchyard.queues.permissions import Permissions
from batchyard_frontend.flows.buttons import offers, run_command
from batchyard_frontend.pages import back, command, one_of, page_of, user_of
from batchyard_jobflow import declared
from batchyard_jobflow.confirmations import runs_in_the_way, seen_of
from batchyard_jobflow.models import Schedule
from batchyard_jobflow.schedules.firing import runs_of, timetable_of
from batchyard_jobflow.schedules.services import suspend_schedule, trigger_schedule

_COMMANDS = ("suspend", "resume", "trigger", "delete")
_COLUMNS = ("id", "name", "phase", "message", "started_at", "finished_at", "route")


def next_times(schedule: Schedule, count: int) -> list[datetime]:
    return [] if schedule.is_suspended else list(islice(timetable_of(schedule).after(timezone.now()), count))


@require_safe
def schedule_page(request: HttpRequest, schedule_id: UUID) -> HttpResponse:
    permissions = Permissions(user := user_of(request))
    schedule = one_of(Schedule.objects.visible_to(user).select_related("owner"), id=schedule_id)
    spec = schedule.manifest["spec"]
    runs: list[Any] = [permissions.work(each) for each in runs_of(schedule)]
    jobs = runs[0].annotate(route=Value("jobs:job")).values_list(*_COLUMNS, named=True)
    flows = runs[1].annotate(route=Value("flows:flow")).values_list(*_COLUMNS, named=True)
    context = {
        "schedule": schedule,
        "spec": spec,
        "seen": seen_of(schedule),
        "seen_to_trigger": seen_of(schedule, "trigger"),
        "is_busy": bool(runs_in_the_way(schedule)),
        "times": [
            (each, f"{each.astimezone(ZoneInfo(spec['timeZone'])):%a %Y-%m-%d %H:%M %Z}")
            for each in next_times(schedule, 5)
        ],
        "page": page_of(request, jobs.union(flows, all=True).order_by("-id"), 20),
    }
    return render(request, "batchyard/flows/schedule.html", context | offers(permissions, schedule))


@command
def schedule_command(request: HttpRequest, schedule_id: UUID) -> HttpResponse:
    user = user_of(request)
    schedule = one_of(Schedule.objects.visible_to(user), id=schedule_id)

    def run(name: str) -> HttpResponse:
        if name == "delete":
            declared.remove(user, schedule)
            messages.success(request, f"Schedule {schedule.name} is deleted.")
            return redirect("flows:schedules")
        if name == "trigger":
            messages.success(request, f"Run {trigger_schedule(user, schedule).name} is submitted.")
        else:
            suspend_schedule(user, schedule, name == "suspend")
        return back(request)

    return run_command(request, schedule, _COMMANDS, run)
