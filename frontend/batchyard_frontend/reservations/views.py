from contextlib import suppress
from datetime import date, datetime, time, timedelta

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_http_methods, require_safe

from batchyard.core.errors import Forbidden
from batchyard.core.seen import check_seen, state_digest
from batchyard.custom_resources.managed import managed_by, object_of
from batchyard.queues.models import Reservation
from batchyard.queues.permissions import Permissions, Role
from batchyard.reports import nodes
from batchyard.reports.measures import MEASURES, measure
from batchyard.teams.reservation_status import reservation_statuses, start_of
from batchyard.teams.reservations import delete_reservation, reservations_for
from batchyard_frontend.pages import command, one_of, page_of, user_of, zone_of
from batchyard_frontend.queues.base_form import Stored
from batchyard_frontend.queues.previewing import preview_or_save
from batchyard_frontend.reports.figures import choice, chosen_measure
from batchyard_frontend.reservations.form import ReservationForm
from batchyard_frontend.reservations.timeline import Timeline

_get_or_post = require_http_methods(["GET", "HEAD", "POST"])

_SPANS = {"1": "Day", "7": "Week", "28": "4 weeks"}
_NODES_SHOWN = 50


@require_safe
def calendar(request: HttpRequest) -> HttpResponse:
    permissions, zone, now = Permissions(user_of(request)), zone_of(request), timezone.now()
    span, capacity = choice(request, "days", _SPANS, "7"), nodes.capacity()
    first, shown = _day_in(request, "from") or now.astimezone(zone).date(), chosen_measure(request, capacity)
    timeline = Timeline(first, int(span), zone, now.timestamp())
    coming = reservations_for(permissions).filter(end__gt=datetime.fromtimestamp(timeline.start, zone))
    page = page_of(request, coming.order_by("manifest__spec__start", "name"))
    statuses = reservation_statuses(page.rows, None)
    size = measure({name: each["allocatable"] for name, each in capacity.resources.items()})
    context = {
        "timeline": timeline,
        "load": timeline.load(
            permissions.policy.reservations, shown, dict(zip(MEASURES, size, strict=True))[shown.column]
        ),
        "page": page,
        "rows": [
            (
                row,
                start_of(row),
                statuses[row.name],
                timeline.bar(start_of(row).timestamp(), row.end.timestamp()),
            )
            for row in page.rows
        ],
        "spans": _SPANS,
        "span": span,
        "first": first,
        "earlier": (first - timedelta(days=int(span))).isoformat(),
        "later": (first + timedelta(days=int(span))).isoformat(),
        "zone": zone.key,
        "measure": shown,
        "measures": MEASURES.values(),
        "may_create": bool(permissions.queues(Role.ADMIN)),
    }
    return render(request, "batchyard/reservations/calendar.html", context)


@require_safe
def reservation_page(request: HttpRequest, name: str) -> HttpResponse:
    permissions = Permissions(user_of(request))
    row, made_by = one_of(reservations_for(permissions), name=name), object_of("Reservation", name)
    status, spec = reservation_statuses([row], permissions)[name], row.manifest["spec"]
    context = {
        "reservation": row,
        "spec": spec,
        "start": start_of(row),
        "status": status,
        "nodes": status["nodes"][:_NODES_SHOWN],
        "more_nodes": len(status["nodes"][_NODES_SHOWN:]),
        "more_jobs": status.get("jobCount", 0) - len(status.get("jobs", ())),
        "made_by": made_by if made_by and not made_by.is_deleted else None,
        "may_edit": permissions.role(spec.get("queue", "")) == Role.ADMIN,
        "seen": state_digest(row.pk, row.manifest),
    }
    return render(request, "batchyard/reservations/reservation.html", context)


@_get_or_post
def new_reservation(request: HttpRequest) -> HttpResponse:
    permissions, zone = Permissions(user_of(request)), zone_of(request)
    if not permissions.queues(Role.ADMIN):
        raise Forbidden("only an admin may make reservations")
    start = timezone.now().astimezone(zone).replace(minute=0) + timedelta(hours=1)
    if day := _day_in(request, "day"):
        start = max(start, datetime.combine(day, time(9), zone))

    def form_for(stored: Stored, data: QueryDict | None) -> ReservationForm:
        return ReservationForm(permissions, None, data, zone, start)

    return preview_or_save(request, form_for, {}, "edit", cancel=reverse("calendar:calendar"))


@_get_or_post
def edit_reservation(request: HttpRequest, name: str) -> HttpResponse:
    permissions = Permissions(user_of(request))

    def form_for(stored: Stored, data: QueryDict | None) -> ReservationForm:
        return ReservationForm(permissions, stored[name], data, zone_of(request), timezone.now())

    return preview_or_save(
        request, form_for, {name: _editable(permissions, name).manifest}, "edit", name=name
    )


@command
def delete(request: HttpRequest, name: str) -> HttpResponse:
    row = _editable(Permissions(user := user_of(request)), name)
    check_seen(request.POST.get("seen"), state_digest(row.pk, row.manifest), f"reservation {name}")
    delete_reservation(user, row)
    messages.success(request, f"Reservation {name} is deleted.")
    return redirect("calendar:calendar")


def _editable(permissions: Permissions, name: str) -> Reservation:
    row = one_of(reservations_for(permissions), name=name)
    permissions.require_admin_of(row.manifest["spec"].get("queue", ""), f"change reservation {name}")
    if (record := object_of("Reservation", name)) and not record.is_deleted:
        raise managed_by(record)
    return row


def _day_in(request: HttpRequest, parameter: str) -> date | None:
    with suppress(ValueError):
        if 2000 < (day := date.fromisoformat(request.GET.get(parameter, ""))).year < 2200:
            return day
    return None
