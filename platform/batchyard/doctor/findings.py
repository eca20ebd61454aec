from enum import StrEnum
from typing import NamedTuple


class Level(StrEnum):
    OK = "ok"
    OFF = "off"  # an optional feature, or a check that another fault rules out
    WARNING = "warning"
    FAULT = "FAULT"


class Finding(NamedTuple):
    level: Level
    subject: str
    message: str
    remedy: str = ""
