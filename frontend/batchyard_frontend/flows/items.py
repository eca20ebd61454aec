"""The table of a sweep's items, or of a step's."""

from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest

from batchyard.core.errors import Invalid
from batchyard.jobs.models import Job
from batchyard.jobs.reasons import why_waiting
from batchyard.jobs.redaction import Reader
from batchyard_frontend.pages import page_of, user_of
from batchyard_jobflow.flows.steps import MOST_GATHERED
from batchyard_jobflow.flows.table import ItemTable, step_with_items
from batchyard_jobflow.job_templates.references import as_text
from batchyard_jobflow.models import Flow, StepPhase

_LABELS = {"index": "Index", "phase": "Phase", "seconds": "Ran"}


def items_tab(request: HttpRequest, flow: Flow, fanning: list[str]) -> dict[str, Any]:
    """`fanning` has the names of the steps that fan out."""
    query, user = request.GET, user_of(request)
    step = step_with_items(flow, query.get("step") or fanning[0])
    phases = [query["phase"]] if query.get("phase") in list(StepPhase) else []
    sort = query.get("sort") or "index"
    try:
        table = ItemTable(step, phases, sort=sort)
    except Invalid:  # a column of another step, or of an earlier run
        table = ItemTable(step, phases, sort=(sort := "index"))
    page = page_of(request, table)
    latest = [item.jobs[-1]["id"] for item in page.rows if item.jobs]
    jobs = Job.objects.visible_to(user).filter(id__in=latest).select_related("diagnosis").defer("spec")
    found, reader = {str(job.id): job for job in jobs}, Reader(user)

    def heading(column: str, label: str) -> dict[str, Any]:
        state = ("descending" if sort.startswith("-") else "ascending") if table.sort == column else None
        return {"label": label, "state": state, "next": f"-{column}" if state == "ascending" else column}

    wanted = {"format": "csv", "step": step.name, "sort": sort, "phase": phases}
    return {
        "step": step,
        "fanning": fanning,
        "phases": [each for each in StepPhase if each != StepPhase.SKIPPED],
        "page": page,
        "sorts": {key: heading(key, label) for key, label in _LABELS.items()},
        "headings": [heading(column, label) for column, label in table.headings().items()],
        "csv": f"/api/v1/flows/{flow.id}/items/?{urlencode(wanted, doseq=True)}",
        # Sorting reads every item, which is too much to repeat every few seconds for a large step.
        "is_live": table.is_in_index_order or (step.total_items or 0) <= MOST_GATHERED,
        "rows": [
            {
                "item": item,
                "cells": ["" if each is None else as_text(each) for each in table.cells(item)],
                "job": (job := found.get(item.jobs[-1]["id"]) if item.jobs else None),
                "reason": why_waiting(job, reader).message if job and item.job else "",
            }
            for item in page.rows
        ],
    }
