from typing import NamedTuple

from batchyard.control import lease
from batchyard.control.models import Installation
from batchyard.health.disk import disk_problem


class Status(NamedTuple):
    scheduling: bool
    problem: str
    cluster: str


def scheduler_status() -> Status:
    held = lease.live().first()
    # On a full disk a leader cannot store its problem, or even renew its lease.
    problem = disk_problem() or (held.problem if held else "no scheduler is running")
    return Status(not problem, problem, Installation.objects.get().cluster)
