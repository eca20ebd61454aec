import math
from datetime import timedelta
from typing import Any
from urllib.parse import urlencode

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_safe

from batchyard.core.errors import Invalid
from batchyard.queues.permissions import Permissions
from batchyard.reports import nodes, usage, use
from batchyard.reports.measures import MEASURES, Measure
from batchyard.reports.models import DAY, HOUR, JobUse
from batchyard.reports.periods import Period, moment, read_period
from batchyard_frontend.pages import page_of, user_of
from batchyard_frontend.reports.chart import stacked
from batchyard_frontend.reports.figures import choice, chosen_measure, number

_MOST_COLUMNS = 100
_MOST_IDLE_HOLDERS = 50
_GROUPINGS = dict(zip(usage.GROUPINGS, ("By queue and user", "By queue", "By user"), strict=True))
_STEPS = {HOUR: "hour", DAY: "day"}
_TITLES = ("GPU-hours", "CPU-hours", "GiB-hours")


@require_safe
def usage_page(request: HttpRequest) -> HttpResponse:
    permissions, measure = Permissions(user_of(request)), chosen_measure(request, nodes.capacity())
    query = {key: request.GET.get(key, "").strip() for key in ("from", "to", "queue", "user")}
    query["by"] = choice(request, "by", _GROUPINGS, usage.GROUPINGS[0])
    context: dict[str, Any] = {
        "query": query,
        "queues": permissions.known_queues(),
        "groupings": _GROUPINGS,
        "measure": measure,
        "measures": MEASURES.values(),
        "presets": _presets(request),
    }
    try:
        period = read_period(query["from"], query["to"])
    except Invalid as error:
        context["ends"] = _ends(query, {each.field: each.message for each in error.problems})
        return render(request, "batchyard/reports/usage.html", context, status=400)
    if request.GET.get("format") == "csv":
        given = {key: each for key, each in query.items() if each}
        return redirect(f"/api/v1/usage/?{urlencode(given)}&format=csv")
    context |= _report(request, permissions, query, period, measure)
    context["ends"] = _ends({"from": _written(period.start, 0), "to": _written(period.end, DAY)}, {})
    return render(request, "batchyard/reports/usage.html", context)


def _written(seconds: int, after_date: int) -> str:
    """An end of the period, as the text that means the same when the form is sent."""
    return f"{moment(seconds):%FT%H:%M}" if seconds % DAY else f"{moment(seconds - after_date):%F}"


def _ends(texts: dict[str, str], errors: dict[str, str]) -> list[dict[str, str]]:
    """The form's two fields for the period."""
    return [
        {
            "name": name,
            "value": texts[name],
            "type": "datetime-local" if "T" in texts[name] else "date",
            "error": errors.get(name, ""),
        }
        for name in ("from", "to")
    ]


def _report(
    request: HttpRequest, permissions: Permissions, query: dict[str, str], period: Period, measure: Measure
) -> dict[str, Any]:
    buckets, until = usage.buckets_for(permissions, query["queue"], query["user"]), usage.counted_until()
    found, place = usage.report(buckets, period, query["by"]), list(MEASURES).index(measure.column)
    length, key = period.end - period.start, usage.HOURS[place]
    step = HOUR if length <= 3 * DAY else DAY * math.ceil(length / DAY / _MOST_COLUMNS)
    series = usage.over_time(buckets, period, step, measure)
    page = page_of(request, sorted(found.rows, key=lambda row: -row[key]), 100)
    return {
        "page": page,
        "deleted": usage.DELETED,
        "columns": found.columns,
        "titles": _TITLES,
        "really_used": "usedGpuHours" in found.total
        and [number(found.total[each]) for each in usage.USE_HOURS],
        "idle_holders": [
            (each, number(use.Use(*each.latest).gpu_asked or 0))
            for each in use.largest(_idle_holders(permissions, query), _MOST_IDLE_HOLDERS)
        ],
        "rows": [
            (
                row,
                [number(row[each]) for each in usage.HOURS],
                f"{100 * row[key] / (found.total[key] or 1):.1f}%",
            )
            for row in page.rows
        ],
        "totals": [
            (title, number(found.total[each])) for title, each in zip(_TITLES, usage.HOURS, strict=True)
        ],
        "gpu_time": _gpu_time(
            found.total["gpuHours"], usage.lost_hours(buckets, period), usage.idle_hours(period)
        ),
        "chart": stacked(
            {queue: [each / HOUR for each in sums] for queue, sums in series.items()}, period, step
        ),
        "caption": f"{_TITLES[place]} per {_STEPS.get(step, f'{step // DAY} days')}",
        "until": until and moment(until),
    }


def _idle_holders(permissions: Permissions, query: dict[str, str]) -> QuerySet[JobUse]:
    found = use.current(permissions.user, query["queue"], only_idle=True)
    return found.filter(job__owner__username=query["user"]) if query["user"] else found


def _gpu_time(used: float, lost: float, idle: float) -> list[tuple[str, str, str]]:
    if not used:
        return []
    return [
        ("Useful GPU-hours", number(used - lost), f"{1 - lost / used:.0%} of those held"),
        ("Lost to evictions", number(lost), f"{lost / used:.0%} of those held"),
        ("Idle while jobs waited", number(idle), "GPU-hours, in the whole cluster"),
    ]


def _presets(request: HttpRequest) -> list[tuple[str, str]]:
    today = timezone.now().date()
    last_month = today.replace(day=1) - timedelta(days=1)
    periods = {
        "Today": (today, today),
        "7 days": (today - timedelta(days=6), today),
        "30 days": (today - timedelta(days=29), today),
        "This month": (today.replace(day=1), today),
        "Last month": (last_month.replace(day=1), last_month),
    }
    kept = {key: each for key, each in request.GET.dict().items() if key not in ("page", "format")}
    return [
        (title, urlencode(kept | {"from": first, "to": last})) for title, (first, last) in periods.items()
    ]
