"""The overview's list of queues: what each uses now, beside what it deserves."""

from typing import NamedTuple

from batchyard.queues.permissions import Permissions
from batchyard.reports.measures import MEASURES, Measure, measure
from batchyard.teams.queue_status import statuses
from batchyard_frontend.reports.figures import number
from batchyard_scheduler.model.gpu_models import names_model
from batchyard_scheduler.model.resources import UNLIMITED, Resources, parse_resources


class QuotaUse(NamedTuple):
    queue: str
    used: str
    note: str
    has_quota: bool
    own_width: str  # a percentage of the longest bar, as are the next two
    used_width: str
    deserved_width: str


def busiest_queues(permissions: Permissions, shown: Measure, count: int) -> list[QuotaUse]:
    """Of the leaves that the user knows, and that use the resource or deserve some of it."""
    tree = permissions.policy.tree
    leaves = [name for name in permissions.known_queues() if not tree.children.get(name)]
    amounts = [
        (name, _amount(used, shown), _amount(_finite(tree.deserved[name], used), shown))
        for name, status in statuses(leaves).items()
        for used in [parse_resources(status.get("used"))]
    ]
    rows = sorted((row for row in amounts if any(row[1:])), key=lambda row: (-row[1], -row[2], row[0]))[
        :count
    ]
    scale = max((max(row[1:]) for row in rows), default=1)
    return [
        QuotaUse(
            name,
            number(used),
            _note(used, deserved),
            deserved > 0,
            *(f"{each / scale:.2%}" for each in (min(used, deserved), used, deserved)),
        )
        for name, used, deserved in rows
    ]


def _finite(deserved: Resources, used: Resources) -> Resources:
    """A queue whose quota is unlimited deserves whatever it uses."""
    return {name: amount if amount < UNLIMITED else used.get(name, 0) for name, amount in deserved.items()}


def _amount(resources: Resources, shown: Measure) -> float:
    """A GPU of a model that some quota names is also listed under that model, and must count once."""
    plain = {name: amount for name, amount in resources.items() if not names_model(name)}
    return dict(zip(MEASURES, measure(plain), strict=True))[shown.column] / shown.per_unit


def _note(used: float, deserved: float) -> str:
    if not deserved:
        return "No quota"
    if used > deserved:
        return f"Deserves {number(deserved)}, borrows {number(used - deserved)}"
    return f"Deserves {number(deserved)}" + (f", leaves {number(deserved - used)}" if used < deserved else "")
