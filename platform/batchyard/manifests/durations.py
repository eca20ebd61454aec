import re

from batchyard.manifests.field import INT32_MAX, Field, Filled, show

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,9})?"
_PART = rf"({_NUMBER})(ms|[smhd])"


def read_seconds(field: Field, default: float = 0) -> float:
    """A number of seconds, or text such as `90s` or `1h30m`."""
    if not field:
        return default
    text = str(field.value).strip() if type(field.value) in (str, Filled, int, float) else ""
    if type(field.value) is float:
        text = f"{field.value:.9f}"  # as it is stored, 700ms has more digits than anyone may write
    if re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif re.fullmatch(f"(?:{_PART}){{1,5}}", text):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
    else:
        field.fail(f"must be a length of time such as 90, 10m or 1h30m, not {show(field.value)}")
    if seconds > INT32_MAX:
        field.fail(f"is above the limit of {INT32_MAX:,} seconds")
    return int(seconds) if seconds == int(seconds) else seconds
