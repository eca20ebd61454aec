from dataclasses import dataclass
from enum import Flag, auto


class Change(Flag):
    """What can happen to the cluster that may let a waiting job start."""

    NODES = auto()
    FREED = auto()
    QUEUES = auto()
    ANY = NODES | FREED | QUEUES


@dataclass(frozen=True, slots=True)
class Reason:
    """Why a job cannot start: a code for programs and a sentence with numbers for people."""

    code: str
    message: str
    helped_by: Change = Change.ANY
