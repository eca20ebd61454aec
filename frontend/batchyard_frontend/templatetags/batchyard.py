"""Wording and small pieces of markup. Every template has these without loading them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from django import template
from django.utils import timezone
from django.utils.html import format_html

from batchyard.custom_resources.managed import object_of
from batchyard.custom_resources.models import CustomObject
from batchyard.custom_resources.users import namespace_of
from batchyard.jobs.models import Job, Pod
from batchyard.leadership.lease import scheduler_status
from batchyard_client.wording import byte_size, job_state, pod_counts, pod_state
from batchyard_client.yaml_writer import write_yaml
from batchyard_frontend.pages import zone_of

register = template.Library()
register.filter(job_state)
register.filter(pod_counts)
register.filter(byte_size)

_TONES = {
    "good": ("Completed", "Completing", "Succeeded", "Open", "Ready"),
    "busy": ("Running", "Active"),
    "wait": ("Pending", "Restarting", "Binding", "Suspending", "Suspended", "Closing", "Upcoming"),
    "bad": ("Failed", "NotReady"),
}
_TIME = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d) UTC")
_RESOURCE_NAMES = {"nvidia.com/gpu": "GPU", "cpu": "CPU"}


@register.filter
def custom_object(work: Any, kind: str) -> CustomObject | None:
    """The object in Kubernetes that a job, flow, template or schedule comes from."""
    return object_of(kind, work.id) if namespace_of(work.owner.username) else None


@register.filter
def tone(phase: str) -> str:
    return next((name for name, phases in _TONES.items() if phase in phases), "quiet")


@register.filter
def badge(phase: str) -> str:
    return format_html('<span class="badge {}">{}</span>', tone(phase), phase)


@register.filter
def job_badge(job: Job) -> str:
    """Takes anything with a job's `phase`."""
    return badge(job_state(job.phase))


@register.filter
def pod_badge(pod: Pod) -> str:
    return badge(pod_state(pod.phase, pod.fate, pod.stop_cause, pod.gone))


@register.filter
def span(seconds: float) -> str:
    whole = max(0, int(seconds))
    for large, size, small, part in (("d", 86400, "h", 3600), ("h", 3600, "m", 60), ("m", 60, "s", 1)):
        if whole >= size:
            return f"{whole // size}{large} {whole % size // part}{small}"
    return f"{whole}s"


@register.filter
def ago(moment: datetime | None) -> str:
    if not moment:
        return ""
    seconds = (timezone.now() - moment).total_seconds()
    rough = span(abs(seconds)).split()[0]
    words = f"{rough} ago" if seconds > -1 else f"in {rough}"
    exact = moment.isoformat(timespec="seconds")
    return format_html('<time datetime="{}" title="{}">{}</time>', exact, exact.replace("T", " "), words)


@register.simple_tag(takes_context=True)
def local_time(context: template.Context, moment: datetime) -> str:
    local = moment.astimezone(zone_of(context.get("request")))
    return format_html(
        '<time datetime="{}">{}</time>', local.isoformat(timespec="seconds"), f"{local:%a %Y-%m-%d %H:%M %Z}"
    )


@register.simple_tag(takes_context=True)
def with_local_times(context: template.Context, message: str) -> str:
    """Rewrites the times in one of the scheduler's messages."""
    zone = zone_of(context.get("request"))

    def local(found: re.Match[str]) -> str:
        with suppress(ValueError, OverflowError):  # a user's text may only look like a time
            return f"{datetime.fromisoformat(found[1] + 'Z').astimezone(zone):%Y-%m-%d %H:%M %Z}"
        return found[0]

    return _TIME.sub(local, str(message))


@register.filter
def until(start: datetime | None, end: datetime | None) -> str:
    """How long it took, or has taken so far."""
    return span(((end or timezone.now()) - start).total_seconds()) if start else ""


@register.filter
def resource(name: str) -> str:
    return _RESOURCE_NAMES.get(name, name)


@register.filter
def amounts(quantities: Mapping[str, str] | None) -> str:
    shown = sorted((quantities or {}).items(), key=lambda each: ("/" not in each[0], each[0]))
    return ", ".join(f"{amount} {resource(name)}" for name, amount in shown if name != "pods")


@register.filter
def pairs(labels: Mapping[str, str]) -> list[str]:
    """A template cannot ask for `items`, since a label may have that key."""
    return [f"{key}={value}" for key, value in labels.items()]


@register.filter
def as_yaml(value: Any) -> str:
    return write_yaml(value)


@register.simple_tag
def scheduling_problem() -> str:
    return scheduler_status().problem
