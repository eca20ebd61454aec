"""Whether a flow mails its owner. Its jobs send no mail of their own, so it does so for them, once."""

from collections.abc import Iterable, Mapping
from typing import Any

from django.conf import settings

from batchyard.jobs.models import Job
from batchyard.jobs.spec import MAIL_CHOICES
from batchyard_jobflow.flows.spec import FlowSpec
from batchyard_jobflow.models import Flow


def wishes_in(spec: FlowSpec, templates: Iterable[Mapping[str, Any]]) -> list[Any]:
    """Each `mail` of the flow, its steps and their templates, as written."""
    jobs = (each.get("job") or each.get("patch", {}).get("jobSpec") or {} for each in spec["steps"])
    places = (spec, *jobs, *(each["spec"] for each in templates))
    return [each["mail"] for each in places if each.get("mail")]


def wish_of(flow: Flow) -> str:
    if not settings.EMAIL_HOST:
        return ""
    templates = flow.inputs.filter(key__startswith="template/").values_list("content", flat=True)
    wishes = wishes_in(flow.manifest["spec"], templates)
    if any(each not in MAIL_CHOICES for each in wishes):  # a reference, whose value only the jobs have
        wishes += Job.objects.filter(parent=flow.as_parent).values_list("spec__mail", flat=True).distinct()
    return next((each for each in MAIL_CHOICES if each in wishes), "")
