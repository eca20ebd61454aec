"""Reading settings from the environment, so that a bad one is named at start."""

import json
import os
from contextlib import suppress
from typing import Any

_NEEDED_IN_PRODUCTION = ("BATCHYARD_SECRET_KEY", "BATCHYARD_DATABASE_URL", "BATCHYARD_BROKER_URL")


class SettingError(Exception):
    pass


def is_production() -> bool:
    """The stand-ins in the state folder would give each machine a key, a database and a broker of its own."""
    if choice("BATCHYARD_PRODUCTION", ("false", "true")) == "false":
        return False
    if missing := [name for name in _NEEDED_IN_PRODUCTION if not os.environ.get(name, "").strip()]:
        raise SettingError(f"{' and '.join(missing)} must be set, since BATCHYARD_PRODUCTION is true")
    return True


def number(name: str, default: float, low: float, high: float) -> float:
    text = os.environ.get(name) or str(default)
    try:
        if low <= float(text) <= high:
            return float(text)
    except ValueError:
        pass
    raise SettingError(f"{name} must be a number from {low:g} to {high:g}, not {text!r}")


def choice(name: str, choices: tuple[str, ...]) -> str:
    """The first choice is the default."""
    text = (os.environ.get(name) or choices[0]).lower()
    if text not in choices:
        raise SettingError(f"{name} must be one of {', '.join(choices)}, not {text!r}")
    return text


def words(name: str, default: str = "") -> list[str]:
    return (os.environ.get(name) or default).replace(",", " ").split()


def url(name: str, schemes: tuple[str, ...]) -> str:
    text = os.environ.get(name, "")
    if text and text.partition("://")[0] not in schemes:
        raise SettingError(f"{name} must start with {' or '.join(f'{each}://' for each in schemes)}")
    return text


def json_object(name: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(value := json.loads(os.environ.get(name) or "{}"), dict):
            return value
    raise SettingError(f"{name} must be a JSON object")
