"""The nodes and what is on them. Anybody may see a node, but only their share of the names on it."""

import re
from typing import Any, NamedTuple

from django.db.models import F, Func, QuerySet, TextField, Value

from batchyard.accounts.models import User
from batchyard.core.errors import Invalid, Problem
from batchyard.jobs.models import Job, Pod
from batchyard.jobs.state import PodPhase
from batchyard.reports.measures import MEASURES
from batchyard.reports.models import Capacity, Node
from batchyard_scheduler.model.resources import Resources

USES = ("idle", "partial", "full", "free")

_LABEL_KEY = re.compile(r"[\w./-]{1,317}", re.ASCII)


class Tenant(NamedTuple):
    """A pod on a node. All but its size is left out if the user may not view its job."""

    request: Resources
    pod: Pod | None = None
    job: Job | None = None


class Label(Func):
    """A label's value, or NULL. Django's own key lookups take `1` and `true` for other than text."""

    output_field = TextField()
    template, arg_joiner = "(%(expressions)s::text)", " ->> "

    def __init__(self, key: str, field: str = "label") -> None:
        if not _LABEL_KEY.fullmatch(key):
            raise Invalid(Problem(f"{key[:100]!r} is not the key of a label", field=field))
        super().__init__(F("labels"), Value(key))

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> Any:
        template = """json_extract(%(expressions)s || '"')"""
        return self.as_sql(compiler, connection, template=template, arg_joiner=""", '$."' || """)


def capacity() -> Capacity:
    return Capacity.objects.first() or Capacity()


def matching(
    name: str = "", state: str = "", label: str = "", use: str = "", resource: str = "gpu"
) -> QuerySet[Node]:
    """`name` is a part of one, `label` is `key` or `key=value`, and `use` is of `resource`."""
    nodes = Node.objects.order_by("id")
    if name:
        nodes = nodes.filter(id__icontains=name[:253])
    if state:
        nodes = nodes.filter(state=state)
    if label:
        key, has_value, value = (each.strip() for each in label.partition("="))
        nodes = nodes.alias(value=Label(key))
        nodes = nodes.filter(value=value) if has_value else nodes.filter(value__isnull=False)
    if use:
        size = MEASURES[resource].column
        taken = f"{size}_taken"
        tests: dict[str, dict[str, Any]] = {
            "idle": {taken: 0},
            "partial": {f"{taken}__gt": 0, f"{taken}__lt": F(size)},
            "full": {f"{taken}__gte": F(size)},
            "free": {f"{taken}__lt": F(size), "state": "Ready"},
        }
        nodes = nodes.filter(**{f"{size}__gt": 0}, **tests[use])
    return nodes


def tenants(user: User, node: str) -> list[Tenant]:
    """Batchyard's pods that hold space on the node."""
    holding = Pod.objects.filter(node=node, gone=False)
    pods = list(holding.exclude(phase__in=[PodPhase.SUCCEEDED, PodPhase.FAILED]).order_by("id"))
    visible = Job.objects.visible_to(user).filter(id__in={pod.job_id for pod in pods})
    jobs = visible.select_related("owner").only("name", "queue", "phase", "owner__username").in_bulk()
    found = [Tenant(pod.request, pod, jobs[pod.job_id]) for pod in pods if pod.job_id in jobs]
    return found + [Tenant(pod.request) for pod in pods if pod.job_id not in jobs]
