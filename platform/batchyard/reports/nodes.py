"""The nodes and what is on them. Anybody may see a node, but only their share of the names on it."""

import re
from typing import Any, NamedTuple

from django.db.models import F, Func, QuerySet, TextField, Value

from batchyard.accounts.models import User
from batchyard.core.errors import Invalid, Problem
from batchyard.jobs.devices import uses_of
from batchyard.jobs.models import Job, Pod
from batchyard.jobs.state import PodPhase
from batchyard.reports.measures import MEASURES, measure
from batchyard.reports.models import Capacity, Node, NodeGpus
from batchyard_scheduler.model.devices import Uses, without_devices
from batchyard_scheduler.model.quantity import ONE_GPU, is_gpu
from batchyard_scheduler.model.resources import Resources

USES = ("idle", "partial", "full", "free")

_MOST_GPUS = 128  # that are listed for one node
_LABEL_KEY = re.compile(r"[\w./-]{1,317}", re.ASCII)


class Tenant(NamedTuple):
    """A pod on a node. All but its size is left out if the user may not view its job."""

    request: Resources
    pod: Pod | None = None
    job: Job | None = None
    id: str = ""
    devices: Uses = ()


class Gpu(NamedTuple):
    name: str
    tenants: list[Tenant]
    percent: float | None = None
    memory: float | None = None  # in bytes
    is_others: bool = False  # another scheduler's pod has it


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
    found = [
        Tenant(
            pod.request,
            pod if pod.job_id in jobs else None,
            jobs.get(pod.job_id),
            str(pod.id),
            uses_of(pod.devices),
        )
        for pod in pods
    ]
    return sorted(found, key=lambda each: each.job is None)


def gpus_of(node: Node, on_node: list[Tenant]) -> list[Gpu]:
    """By DCGM's readings if there are any. Otherwise the numbers are Batchyard's own, not the driver's."""
    by_id = {each.id: each for each in on_node}
    if readings := NodeGpus.objects.filter(node=node.id).values_list("gpus", flat=True).first():
        return [
            Gpu(
                each["index"],
                [by_id[key] for key in each["pods"] if key in by_id],
                each["percent"],
                each["memory"],
            )
            for each in readings
        ]
    named: dict[str, list[Tenant]] = {}
    whole = []
    for each in on_node:
        for use in (use for use in each.devices if is_gpu(use.resource)):
            named.setdefault(use.device, []).append(each)
        whole += [[each]] * min(
            _MOST_GPUS, measure(without_devices(each.request, each.devices))[0] // ONE_GPU
        )
    gpus = [
        Gpu("" if "#" in name else name.rpartition("/")[2], users) for name, users in sorted(named.items())
    ]
    gpus += [Gpu("", users) for users in whole]
    gpus += [Gpu("", [], is_others=True)] * min(_MOST_GPUS, measure(node.others)[0] // ONE_GPU)
    gpus += [Gpu("", [])] * min(_MOST_GPUS, node.gpu // ONE_GPU - len(gpus))
    return [each._replace(name=each.name or str(number)) for number, each in enumerate(gpus[:_MOST_GPUS], 1)]
