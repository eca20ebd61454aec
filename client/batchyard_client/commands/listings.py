"""The kinds that `get` lists, each with its resource in the SDK and its table."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from batchyard_client.accounts import QueueRole, User
from batchyard_client.client import ROUTES
from batchyard_client.commands.flows import flow_row
from batchyard_client.commands.output import age, amounts, duration, seconds_until, warn
from batchyard_client.flows import Schedule, Template
from batchyard_client.jobs import Job
from batchyard_client.queues import Queue, Reservation
from batchyard_client.reports import Node
from batchyard_client.wording import job_state, pod_counts


class Listing(NamedTuple):
    resource: str  # the attribute of `Client`
    headings: Sequence[str]
    row: Callable[[Any], Sequence[object]]


def _job_row(job: Job) -> Sequence[object]:
    return (
        job.name,
        job.queue,
        job_state(job.phase),
        pod_counts(job.pods),
        age(job.submitted_at),
        job.reason or job.message,
    )


JOBS = Listing("jobs", ("NAME", "QUEUE", "PHASE", "PODS", "AGE", "DETAIL"), _job_row)


def _queue_row(queue: Queue) -> Sequence[object]:
    spec, status = queue.spec, queue.status
    for warning in status.get("warnings", ()):
        warn(f"queue {queue.name}: {warning}")
    quotas = (amounts(spec[key], always=True) for key in ("guarantee", "deserved", "capability"))
    figures = (amounts(status.get(key)) for key in ("fairShare", "used"))
    return queue.name, spec.get("parent", "-"), status["state"], *quotas, *figures


_QUEUES = Listing(
    "queues",
    ("NAME", "PARENT", "STATE", "GUARANTEE", "DESERVED", "CAPABILITY", "FAIR SHARE", "USED"),
    _queue_row,
)
_CLASSES = Listing(
    "priority_classes",
    ("NAME", "VALUE", "DEFAULT", "DESCRIPTION"),
    lambda each: (each.name, each.value, "yes" if each.global_default else "", each.description),
)


def _reservation_row(each: Reservation) -> Sequence[object]:
    spec, status = each.spec, each.status
    times = (
        f"{datetime.fromisoformat(spec[key]).astimezone():%Y-%m-%d %H:%M %Z}" for key in ("start", "end")
    )
    detail = f"at risk: {status['risk']}" if status["atRisk"] else ""
    if clear_at := status.get("clearAt"):
        left = duration(seconds_until(datetime.fromisoformat(clear_at)))
        detail = f"jobs there: {status['jobCount']}; clear in {left}"
    what = spec.get("queue", "(maintenance)"), amounts(spec.get("resources"), always=True)
    return each.name, *what, len(status["nodes"]), *times, status["phase"], detail


_RESERVATIONS = Listing(
    "reservations",
    ("NAME", "QUEUE", "RESOURCES", "NODES", "START", "END", "PHASE", "DETAIL"),
    _reservation_row,
)


def _template_row(template: Template) -> Sequence[object]:
    parameters = (
        one["name"] + (f"={one['default']}" if "default" in one else "") for one in template.parameters
    )
    return template.name, template.namespace, template.owner, ", ".join(parameters)


def _schedule_row(each: Schedule) -> Sequence[object]:
    last, following = each.last_schedule_time, each.next_schedule_time
    return (
        each.name,
        each.schedule,
        each.time_zone,
        f"{age(last)} ago" if last else "-",
        f"in {duration(seconds_until(following))}" if following else "suspended",
        each.message,
    )


def _node_row(node: Node) -> Sequence[object]:
    figures = map(amounts, (node.allocatable, node.used, node.used_by_others))
    return (
        node.name,
        node.state + ", avoided" * bool(node.avoided),
        *figures,
        ", ".join(taint["key"] for taint in node.taints),
    )


def _user_row(user: User) -> Sequence[object]:
    return (
        user.username,
        user.email,
        "yes" if user.admin else "",
        "active" if user.active else "disabled",
        "yes" if user.sign_on else "",
        ", ".join(user.groups),
        f"{age(user.last_login_at)} ago" if user.last_login_at else "never",
    )


def _role_row(role: QueueRole) -> Sequence[object]:
    spec = role.manifest["spec"]
    return role.name, spec["queue"], spec["role"], ", ".join(spec["users"]), ", ".join(spec["groups"])


BY_ID = {
    "jobs": JOBS,
    "flows": Listing("flows", ("NAME", "PHASE", "STEPS", "AGE", "DETAIL"), flow_row),
    "templates": Listing("templates", ("NAME", "NAMESPACE", "OWNER", "PARAMETERS"), _template_row),
    "cronjobs": Listing("cronjobs", ("NAME", "SCHEDULE", "ZONE", "LAST", "NEXT", "DETAIL"), _schedule_row),
}
NODES = Listing("nodes", ("NAME", "STATE", "ALLOCATABLE", "USED", "USED BY OTHERS", "TAINTS"), _node_row)
USERS = Listing(
    "users", ("NAME", "EMAIL", "SITE ADMIN", "STATE", "SIGN-ON", "GROUPS", "LAST LOGIN"), _user_row
)
_GROUPS = Listing("groups", ("NAME", "MEMBERS"), lambda group: (group.name, group.size))
_ROLES = Listing("queue_roles", ("NAME", "QUEUE", "ROLE", "USERS", "GROUPS"), _role_row)
_BY_NAME = {
    "queue": _QUEUES,
    "reservation": _RESERVATIONS,
    "group": _GROUPS,
    "queuerole": _ROLES,
    "role": _ROLES,
    "user": USERS,
    "node": NODES,
}

LISTINGS = {kind: BY_ID[route] for kind, route in ROUTES.items()}
LISTINGS |= {kind + ending: listing for kind, listing in _BY_NAME.items() for ending in ("", "s")}
LISTINGS |= {"priorityclasses": _CLASSES, "priorityclass": _CLASSES}
