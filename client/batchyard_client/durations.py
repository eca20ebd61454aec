"""Lengths of time as people write them, in flags, forms and manifests alike."""

import re

EXPECTED = "a length of time such as 90, 10m or 1h30m"

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,9})?"
_PART = rf"({_NUMBER})(ms|[smhd])"


def parse_seconds(text: str) -> float | None:
    """Reads a number of seconds, or text such as `90s` or `1h30m`. Returns None for anything else."""
    text = text.strip()
    if re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif re.fullmatch(f"(?:{_PART}){{1,5}}", text):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
    else:
        return None
    return int(seconds) if seconds == int(seconds) else seconds


def format_seconds(seconds: int) -> str:
    """Such as `1h30m`, which `parse_seconds` reads back exactly."""
    parts = []
    for unit in "dhms":
        count, seconds = divmod(seconds, int(_UNITS[unit]))
        parts += [f"{count}{unit}"] * bool(count)
    return "".join(parts) or "0s"
