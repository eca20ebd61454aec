import json
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from itertools import zip_longest
from typing import Annotated, Any

import typer

from batchyard_client import Client
from batchyard_client.errors import ApiError

_GAP = "  "
_LONGEST_WORD = 40
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]+")


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"


FormatOption = Annotated[Format, typer.Option("--output", "-o", help="The output format.")]


def printable(text: str) -> str:
    """Removes control characters, so that other users' text cannot send escape sequences to the terminal."""
    return _CONTROL.sub(" ", text)


def warn(message: object) -> None:
    print(f"warning: {printable(str(message))}", file=sys.stderr)


def warn_unless_scheduling(client: Client) -> None:
    if problem := client.status().problem:
        warn(f"jobs are not being scheduled: {problem}")


def print_error(error: Exception) -> None:
    for problem in error.problems if isinstance(error, ApiError) else [error]:
        print(f"error: {printable(str(problem))}", file=sys.stderr)


def yaml_for_terminal(data: Any) -> str:
    from batchyard_client.yaml_writer import write_yaml

    return write_yaml(data, allow_unicode=sys.stdout.encoding == "utf-8")


def print_data(data: Any, form: Format) -> None:
    if form is Format.YAML:
        print(yaml_for_terminal(data), end="")
    else:
        print(json.dumps(data, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In a terminal, cells wrap between words. In a pipe, a row is a line.

    Importing rich for this would take longer than all else that `batchyard get` does.
    """
    table = [headings, *([printable("" if cell is None else str(cell)) for cell in row] for row in rows)]
    columns = list(zip(*table, strict=True))
    widths = [max(map(_width, column)) for column in columns]
    if sys.stdout.isatty():
        widths = _narrowed(
            widths, columns, shutil.get_terminal_size().columns - len(_GAP) * (len(widths) - 1)
        )
    lines = []
    for row in table:
        for parts in zip_longest(*map(_wrapped, row, widths), fillvalue=""):
            padded = (each + " " * (width - _width(each)) for each, width in zip(parts, widths, strict=True))
            lines.append(_GAP.join(padded).rstrip())
    print("\n".join(lines))


def _narrowed(widths: list[int], columns: Sequence[Sequence[str]], room: int) -> list[int]:
    """The widest columns give way first, and none gets narrower than its longest word."""
    least = [
        min(_LONGEST_WORD, max(_width(word) for cell in each for word in cell.split(" "))) for each in columns
    ]
    for limit in range(min(max(widths), room), 0, -1):
        narrowed = [max(word, min(width, limit)) for word, width in zip(least, widths, strict=True)]
        if sum(narrowed) <= room:
            return narrowed
    return least


def _wrapped(text: str, width: int) -> list[str]:
    if _width(text) <= width:
        return [text]
    from textwrap import wrap

    return wrap(text, max(1, width * len(text) // _width(text)), break_on_hyphens=False) or [""]


def _width(text: str) -> int:
    """The number of a terminal's columns that the text takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{int(seconds // size)}{unit}"
    return f"{max(0, int(seconds))}s"


def seconds_until(moment: datetime) -> float:
    return (moment - datetime.now(UTC)).total_seconds()


def age(moment: datetime) -> str:
    return duration(-seconds_until(moment))


def amounts(quantities: dict[str, str] | None, always: bool = False) -> str:
    """Formats amounts. The pod count is left out, unless it is the only amount or somebody has set it."""
    shown = dict(quantities or {})
    if len(shown) > 1 and not always:
        shown.pop("pods", None)
    return ", ".join(f"{name.removeprefix('nvidia.com/')}={amount}" for name, amount in shown.items()) or "-"
