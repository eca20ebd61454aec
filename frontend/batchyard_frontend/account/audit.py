"""The audit log."""

import json
from itertools import islice
from typing import Any, NamedTuple

from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

from batchyard.accounts.models import AuditEntry
from batchyard.teams.audit_log import KINDS, AuditFilter, Difference, differences, entries_for
from batchyard_frontend.account.frame import show
from batchyard_frontend.pages import page_of, user_of

_AT_ONCE = 4
_MOST = 60  # a manifest may have thousands of fields
_LONGEST = 600


class Row(NamedTuple):
    entry: AuditEntry
    first: list[Difference]
    rest: list[Difference]
    is_cut: bool


@require_safe
def audit_log(request: HttpRequest) -> HttpResponse:
    filters = AuditFilter(request.GET, entries_for(user_of(request)).order_by("-id"))
    page = page_of(request, filters.qs if filters.is_valid() else [])
    return show(
        request,
        "audit",
        "audit",
        form=filters.form,
        page=page,
        rows=[_row(each) for each in page.rows],
        kinds=KINDS,
        is_filtered=any(request.GET.get(each) for each in filters.filters),
    )


def _row(entry: AuditEntry) -> Row:
    found = list(islice(differences(entry.before, entry.after), _MOST + 1))
    worded = [Difference(each.field, _worded(each.before), _worded(each.after)) for each in found[:_MOST]]
    at_once = _AT_ONCE if entry.before and entry.after else 0  # every field differs for a create or a delete
    at_once = len(worded) if len(worded) <= max(at_once, 3) else at_once
    return Row(entry, worded[:at_once], worded[at_once:], len(found) > _MOST)


def _worded(value: Any) -> str:
    if value is None:
        return ""
    text = value if value and isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"
