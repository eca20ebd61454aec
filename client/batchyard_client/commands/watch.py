"""Printing changes as they happen."""

import json
from enum import StrEnum
from typing import Annotated

import typer

from batchyard_client import Client
from batchyard_client.changes import Change, ChangeFilters
from batchyard_client.commands.jobs import Namespace, job_or_flow
from batchyard_client.commands.options import seconds_in
from batchyard_client.commands.output import printable

app = typer.Typer()


class LineFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


@app.command()
def watch(
    what: Annotated[
        str | None, typer.Argument(help="jobs, flows, or the name or id of one. By default, all of both.")
    ] = None,
    namespace: Namespace = None,
    queue: Annotated[str | None, typer.Option(help="Only in this queue.")] = None,
    owner: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    selector: Annotated[
        str | None, typer.Option("--selector", "-l", help="Only with these labels, such as team=vision.")
    ] = None,
    cursor: Annotated[str | None, typer.Option(help="Go on after this line of `-o json`.")] = None,
    timeout: Annotated[
        float | None, typer.Option(parser=seconds_in, metavar="DURATION", help="Stop after so long.")
    ] = None,
    output: Annotated[
        LineFormat, typer.Option("--output", "-o", help="The format of each line.")
    ] = LineFormat.TEXT,
) -> None:
    """Print a line whenever a job or a flow is created, changes its phase or queue, or is deleted."""
    client = Client()
    filters = ChangeFilters(namespace=namespace, queue=queue, owner=owner, selector=selector)
    if cursor is None:
        cursor = client.changes.cursor()
    if what in ("job", "jobs"):
        filters["kind"] = "Job"
    elif what in ("flow", "flows"):
        filters["kind"] = "JobFlow"
    elif what is not None:
        filters["id"] = job_or_flow(client, what, namespace).id
    for change in client.changes.watch(cursor, timeout=timeout, **filters):
        print(json.dumps(change.raw) if output is LineFormat.JSON else _as_text(change), flush=True)


def _as_text(change: Change) -> str:
    name = f"{'job' if change.kind == 'Job' else 'flow'}/{change.name}"
    state = change.phase + (f": {change.message}" if change.message else "")
    news = {"created": f"was submitted by {change.owner} to queue {change.queue}", "deleted": "was deleted"}
    return printable(f"{change.at.astimezone():%H:%M:%S} {name} {news.get(change.type, f'is {state}')}")
