from typing import NamedTuple

from batchyard.control import lease
from batchyard.control.models import Installation


class Status(NamedTuple):
    scheduling: bool
    problem: str
    cluster: str


def scheduler_status() -> Status:
    held = lease.live().first()
    problem = held.problem if held else "no scheduler is running"
    return Status(not problem, problem, Installation.objects.get().cluster)
