from collections import defaultdict
from html import escape
from typing import Any, NamedTuple
from urllib.parse import quote

from django.contrib import messages
from django.db.models import QuerySet, Value
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.safestring import mark_safe
from django.views.decorators.http import require_safe

from batchyard.core.errors import Invalid
from batchyard.reports import bad_nodes, nodes
from batchyard.reports.measures import MEASURES, Measure
from batchyard.reports.models import NODE_STATES, Node
from batchyard_frontend.pages import command, one_of, page_of, user_of
from batchyard_frontend.reports.figures import choice, chosen_measure, gauges, number, quantity
from batchyard_scheduler.model.devices import SHARE
from batchyard_scheduler.model.resources import PODS, Resources

_USES = {"free": "With room", "idle": "Idle", "partial": "Partly used", "full": "Full"}
_LEVELS = 8
_STATE_CLASSES = {"Cordoned": " cordoned", "NotReady": " down"}


class Cell(NamedTuple):
    name: str
    state: str
    size: int
    taken: int


@require_safe
def node_map(request: HttpRequest) -> HttpResponse:
    capacity = nodes.capacity()
    shown, group = chosen_measure(request, capacity), choice(request, "group", capacity.groupings)
    filters = {
        "name": request.GET.get("q", "").strip(),
        "state": choice(request, "state", NODE_STATES),
        "label": request.GET.get("label", "").strip(),
        "use": choice(request, "use", _USES),
    }
    context: dict[str, Any] = {
        "capacity": capacity,
        "measure": shown,
        "measures": MEASURES.values(),
        "states": NODE_STATES,
        "uses": _USES,
        "is_filtered": any(filters.values()),
    }
    try:
        found = nodes.matching(**filters, resource=shown.column)
    except Invalid as error:
        context["mistake"] = error.problems[0].message
        return render(request, "batchyard/reports/nodes.html", context, status=400)
    page, groups = (
        page_of(request, found.defer("labels", "allocatable", "used")),
        _groups(found, shown, group),
    )
    count = sum(each["count"] for each in groups)
    context |= {
        "groups": groups,
        "density": "few" if count <= 150 else "many" if count <= 1500 else "crowd",
        "page": page,
        "avoided_nodes": set(bad_nodes.visible_to(user_of(request)).values_list("node", flat=True)),
        "rows": [(each, _amounts(each), each.others.get(PODS, 0)) for each in page.rows],
    }
    return render(request, "batchyard/reports/nodes.html", context)


@require_safe
def node(request: HttpRequest, name: str) -> HttpResponse:
    found = one_of(Node.objects.all(), id=name)
    resources, tenants = {}, nodes.tenants(user_of(request), name)
    for resource, size in found.allocatable.items():
        used, others = found.used.get(resource, 0), found.others.get(resource, 0)
        free = max(0, size - used - others) if found.state == "Ready" else 0
        resources[resource] = {"allocatable": size, "used": used, "others": others, "free": free}
    context = {
        "node": found,
        "gauges": gauges(resources),
        "labels": sorted(found.labels.items()),
        "tenants": [(each, _readable(each.request)) for each in tenants],
        "gpus": [
            (
                each,
                each.memory and quantity("memory", int(each.memory)),
                [(one, _share_of(one)) for one in each.tenants],
            )
            for each in nodes.gpus_of(found, tenants)
        ],
        "avoided": [
            (each, bad_nodes.explain(each))
            for each in bad_nodes.visible_to(user_of(request)).filter(node=name)
        ],
        "other_pods": found.others.get(PODS, 0),
        "others": _readable(found.others),
    }
    return render(request, "batchyard/reports/node.html", context)


@command
def clear(request: HttpRequest, name: str) -> HttpResponse:
    bad_nodes.clear(user_of(request), one_of(Node.objects.all(), id=name).id)
    messages.success(request, f"Jobs may run on {name} again.")
    return redirect("nodes:node", name)


def _share_of(tenant: nodes.Tenant) -> str:
    return next((quantity(each.resource, each.amount) for each in tenant.devices if each.claim == SHARE), "")


def _readable(amounts: Resources) -> dict[str, str]:
    return {name: quantity(name, amount) for name, amount in amounts.items()}


def _amounts(row: Node) -> list[str]:
    pairs = (
        (getattr(row, f"{key}_taken"), getattr(row, key), each.per_unit) for key, each in MEASURES.items()
    )
    return [f"{number(taken / unit)} / {number(size / unit)}" if size else "" for taken, size, unit in pairs]


def _groups(found: QuerySet[Node], shown: Measure, label: str) -> list[dict[str, Any]]:
    groups: dict[str | None, list[Cell]] = defaultdict(list)
    key = nodes.Label(label, "group") if label else Value("")
    for value, *cell in found.values_list(key, "id", "state", shown.column, f"{shown.column}_taken"):
        groups[value].append(Cell(*cell))
    return [
        {
            "title": "" if not label else f"Without {label}" if value is None else value or "(empty)",
            "count": len(cells),
            "size": number(sum(each.size for each in cells) / shown.per_unit),
            "taken": number(sum(each.taken for each in cells) / shown.per_unit),
            "cells": _markup(cells, shown),
        }
        for value, cells in sorted(groups.items(), key=lambda each: (each[0] is None, each[0]))
    ]


def _markup(cells: list[Cell], shown: Measure) -> str:
    """Builds the tiles in Python, since a template loop is several times slower.

    Keyboard users have the table.
    """
    looks = {key: _look(*key, shown) for key in {cell[1:] for cell in cells}}
    link = '<a href="{}/" tabindex="-1" title="{}: {}" class="{}"></a>'
    links = (link.format(quote(cell.name, safe=""), escape(cell.name), *looks[cell[1:]]) for cell in cells)
    return mark_safe("".join(links))


def _look(state: str, size: int, taken: int, shown: Measure) -> tuple[str, str]:
    """Returns a node tile's tooltip and CSS classes."""
    amounts = f"{number(taken / shown.per_unit)} of {number(size / shown.per_unit)}" if size else "no"
    words = f"{amounts} {shown.unit}" + ("" if state == "Ready" else f", {state}")
    return escape(words), (f"u{_level(size, taken)}" if size else "none") + _STATE_CLASSES.get(state, "")


def _level(size: int, taken: int) -> int:
    """Only an idle node looks empty, and only a full one full."""
    if taken >= size:
        return _LEVELS
    return min(max(round(_LEVELS * taken / size), 1), _LEVELS - 1) if taken else 0
