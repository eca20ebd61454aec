import json
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Any

import typer

from batchyard_client import Client
from batchyard_client.errors import ApiError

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
    """In a terminal, cells wrap between words. In a pipe, a row is a line."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = [[printable("" if cell is None else str(cell)) for cell in row] for row in rows]
    table, least = Table(box=None, pad_edge=False), 0
    for column in zip(headings, *cells, strict=True):
        longest_word = min(40, max(len(word) for cell in column for word in cell.split(" ")))
        table.add_column(column[0], min_width=longest_word, overflow="fold")
        least += longest_word + 2
    for row in cells:
        table.add_row(*map(Text, row))
    console = Console(width=max(least, shutil.get_terminal_size().columns) if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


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
