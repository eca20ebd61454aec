from typing import NamedTuple

from django.urls import reverse

from batchyard.accounts.models import User
from batchyard_jobflow.models import Flow, Schedule

_KINDS = {"flow": (Flow, "flow", "flows:flow"), "cronjob": (Schedule, "schedule", "flows:schedule")}


class Parent(NamedTuple):
    kind: str
    name: str = ""  # these two are empty if it was deleted, or the user may not view it
    address: str = ""


def parent_of(user: User, parent: str) -> Parent | None:
    """What started a job or a flow, given its `parent`, for `flows/started_by.html`."""
    if not parent:
        return None
    prefix, _, key = parent.partition("/")
    model, kind, route = _KINDS[prefix]
    name = model.objects.visible_to(user).filter(id=key).values_list("name", flat=True).first()
    return Parent(kind, name, reverse(route, args=[key])) if name else Parent(kind)
