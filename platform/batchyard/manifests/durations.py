import math
from functools import cache
from zoneinfo import available_timezones

from batchyard.manifests.field import INT32_MAX, Field, Filled, nearest, show
from batchyard_client.durations import EXPECTED, parse_seconds


def read_seconds(field: Field, default: float = 0) -> float:
    """A number of seconds, or text such as `90s` or `1h30m`."""
    if not field:
        return default
    text = str(field.value) if type(field.value) in (str, Filled, int, float) else ""
    if type(field.value) is float:
        text = f"{field.value:.9f}"  # as it is stored, 700ms has more digits than anyone may write
    if (seconds := parse_seconds(text)) is None:
        field.fail(f"must be {EXPECTED}, not {show(field.value)}")
    if seconds > INT32_MAX:
        field.fail(f"is above the limit of {INT32_MAX:,} seconds")
    return seconds


def read_whole_seconds(field: Field, default: int = 0, low: int = 0) -> int:
    """Like `read_seconds`, for a field that Kubernetes and Volcano count in whole seconds. It rounds up."""
    if field and type(field.value) is not int:
        field = field.holding(math.ceil(round(read_seconds(field), 6)))  # 1.1h is not exactly 3,960 s
    return field.integer(default, low)


def read_zone(field: Field) -> str:
    if (zone := field.text("UTC")) not in time_zones():
        field.fail(f"{show(zone)} is not an IANA time zone{nearest(zone, time_zones())}")
    return zone


@cache
def time_zones() -> set[str]:
    return available_timezones() - {"localtime", "Factory"}
