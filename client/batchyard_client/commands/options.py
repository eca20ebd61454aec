"""Reading the values of options that several commands have."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from batchyard_client.durations import EXPECTED, parse_seconds


def seconds_in(text: str) -> float:
    """The `parser` of an option that takes a length of time."""
    if (seconds := parse_seconds(text)) is None:
        raise typer.BadParameter(f"must be {EXPECTED}, not {text!r}")
    return seconds


def moment_in(text: str | None, option: str) -> datetime | None:
    """A date, a time, or a length of time before now."""
    if text is None:
        return None
    try:
        if text[-1:].isalpha() and (seconds := parse_seconds(text)) is not None:
            return datetime.now(UTC) - timedelta(seconds=seconds)
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        message = f"must be such as 2h, 2026-03-01 or 2026-03-01T14:00, not {text!r}"
        raise typer.BadParameter(message, param_hint=option) from None


def names_in(values: Iterable[str] | None, option: str) -> list[str]:
    """The values of an option that may be repeated, and that takes several with commas between them."""
    names = [name.strip() for value in values or () for name in value.split(",")]
    if not all(names):  # as when a script's variable is unset, which must not read as "none"
        raise typer.BadParameter("a name is empty", param_hint=option)
    return list(dict.fromkeys(names))


def pairs_in(
    values: Iterable[str] | None, option: str, form: str, separator: str = "="
) -> list[tuple[str, str]]:
    pairs = []
    for value in values or ():
        key, found, rest = value.partition(separator)
        if not (found and key):
            raise typer.BadParameter(f"{value} is not {form}", param_hint=option)
        pairs.append((key, rest))
    return pairs


NewGpus = Annotated[
    float | None, typer.Option(min=0, max=10**6, help="GPUs per pod, or a share such as 0.5.")
]
NewCpu = Annotated[str | None, typer.Option(help="CPUs per pod.")]
NewMemory = Annotated[str | None, typer.Option(help="Memory per pod.")]
NewTimeLimit = Annotated[
    float | None, typer.Option(parser=seconds_in, metavar="DURATION", help="For each run; 0 for none.")
]
NewGpuModels = Annotated[
    list[str] | None, typer.Option(metavar="MODELS", help="Any one of these, or `any` for no preference.")
]
ResizedTask = Annotated[str | None, typer.Option(help="The task to resize, if they differ in size.")]


def models_in(values: list[str] | None) -> list[str] | None:
    names = names_in(values, "--gpu-model")
    return [] if names == ["any"] else names or None
