"""Listing and deleting things."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any
from urllib.parse import quote

import typer

from batchyard_client import Client
from batchyard_client.commands.flows import delete_template
from batchyard_client.commands.jobs import Namespace
from batchyard_client.commands.listings import BY_ID, JOBS, LISTINGS, NODES, USERS, Listing
from batchyard_client.commands.output import (
    Format,
    FormatOption,
    print_data,
    print_table,
    warn,
    warn_unless_scheduling,
)
from batchyard_client.errors import Invalid, Problem
from batchyard_client.selectors import parse_selector
from batchyard_client.wording import phases_called

app = typer.Typer()

_DELETED = "jobs, flows, templates, cronjobs, queues, priorityclasses, groups or queueroles"
_LISTED = _DELETED.replace(" or", ",") + ", users, nodes or usage"
_NEWEST_RUNS = 200
_HOURS = {"gpuHours": "GPU HOURS", "cpuHours": "CPU HOURS", "memoryGiBHours": "MEMORY GIB HOURS"}


@app.command()
def get(
    kind: Annotated[str, typer.Argument(help=f"{_LISTED}.")],
    name: Annotated[str | None, typer.Argument(help="Show only the one with this name or id.")] = None,
    output: FormatOption = Format.TABLE,
    namespace: Namespace = None,
    queue: Annotated[str | None, typer.Option(help="Only in this queue.")] = None,
    phase: Annotated[list[str] | None, typer.Option(help="Only in this phase; may be repeated.")] = None,
    selector: Annotated[
        str | None, typer.Option("--selector", "-l", help="Only with these labels, such as team=vision.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=0, help=f"The most rows; 0 for all. Of jobs and flows, {_NEWEST_RUNS} by default."),
    ] = None,
    since: Annotated[str | None, typer.Option("--from", help="For usage: the first date or hour.")] = None,
    until: Annotated[
        str | None, typer.Option("--to", help="For usage: the last date, or the hour it ends.")
    ] = None,
    user: Annotated[str | None, typer.Option(help="For usage: only this user's.")] = None,
    by: Annotated[str | None, typer.Option(help="For usage: queue, user or queue,user.")] = None,
) -> None:
    """List resources of one kind. Jobs and flows come newest first. `-o yaml` prints manifests."""
    of_usage = {"from": since, "to": until, "user": user, "by": by}
    if kind.lower() == "usage":
        if any(each is not None for each in (name, namespace, phase, selector, limit)):
            raise typer.BadParameter("usage takes only --from, --to, --queue, --user, --by and --output")
        _print_usage(Client().http.call("GET", "usage/", None, queue=queue, **of_usage), output)
        return
    listing = _listing(kind, _LISTED)
    if any(of_usage.values()):
        raise typer.BadParameter("--from, --to, --user and --by are for usage")
    if selector is not None and (name is not None or listing is USERS):
        raise typer.BadParameter("is for a list of a kind that has labels", param_hint="--selector")
    client = Client()
    if name is not None:
        rows = [client.http.call("GET", _path(client, listing, name, namespace))]
    else:
        if phase and listing is JOBS:
            phase = [each for state in phase for each in phases_called(state)]
        manifests = listing in BY_ID.values() and (output is Format.YAML or selector is not None)
        found = client.http.each(
            listing.path,
            namespace=namespace,
            queue=queue,
            phase=phase,
            manifests=manifests or None,
            limit=500,
        )
        if limit is None:
            limit = _NEWEST_RUNS if listing in (JOBS, BY_ID["flows"]) else 0
        found = found if selector is None else _matching(found, selector)
        rows = list(islice(found, limit or None))
        if next(found, None):
            warn(f"there are more than these {limit}; --limit 0 lists all")
    if output is Format.TABLE:
        print_table(listing.headings, map(listing.row, rows))
        warn_unless_scheduling(client)
        return
    if output is Format.YAML:
        rows = [_as_manifest(each) if "manifest" in each else each for each in rows]
    print_data(rows if name is None else rows[0], output)


@app.command()
def delete(
    kind: Annotated[str, typer.Argument(help=f"{_DELETED}.")], name: str, namespace: Namespace = None
) -> None:
    """Delete one resource. A job's pods, logs and history go with it, and so do a flow's jobs."""
    if (listing := _listing(kind, _DELETED)) is USERS:
        raise typer.BadParameter(
            "users are never deleted; run `batchyard user disable NAME`", param_hint="KIND"
        )
    if listing is NODES:
        raise typer.BadParameter(f"must be {_DELETED}", param_hint="KIND")
    client = Client()
    path = _path(client, listing, name, namespace)
    if listing is BY_ID["templates"]:
        delete_template(client, path)
    else:
        client.http.call("DELETE", path)
    print(f"{name} deleted")


def _listing(kind: str, kinds: str) -> Listing:
    if kind.lower() not in LISTINGS:
        raise typer.BadParameter(f"must be {kinds}", param_hint="KIND")
    return LISTINGS[kind.lower()]


def _path(client: Client, listing: Listing, name: str, namespace: str | None) -> str:
    route = listing.path[:-1]
    return f"{route}/{client.id_of(route, name, namespace) if route in BY_ID else quote(name, safe='')}/"


def _matching(rows: Iterator[Any], selector: str) -> Iterator[Any]:
    try:
        requirements = parse_selector(selector)
    except ValueError as error:
        raise Invalid(Problem(str(error), field="--selector")) from None
    for row in rows:
        metadata = row["manifest"]["metadata"] if "manifest" in row else row
        if all(each.is_met_by(metadata.get("labels", {})) for each in requirements):
            yield row


def _as_manifest(row: dict[str, Any]) -> dict[str, Any]:
    """The manifest, with the id as its `uid`, and with what else the API says of it as its `status`."""
    manifest = row["manifest"]
    repeated = {
        "manifest",
        "id",
        "name",
        "namespace",
        "parameters",
        "schedule",
        "timeZone",
        "suspend",
        *manifest,
    }
    status = row.get("status", {}) | {
        key: value for key, value in row.items() if key not in {*repeated, "status"}
    }
    metadata = manifest["metadata"] | ({"uid": row["id"]} if "id" in row else {})
    head = {"apiVersion": manifest["apiVersion"], "kind": manifest["kind"], "metadata": metadata}
    return head | {key: value for key, value in manifest.items() if key not in head} | {"status": status}


def _print_usage(report: Any, output: Format) -> None:
    if output is not Format.TABLE:
        print_data(report, output)
        return
    keys = [key for key in ("queue", "user") if any(key in each for each in report["results"])] or ["queue"]
    rows = [*report["results"], report["total"] | {keys[0]: "(total)"}]
    print(f"From {report['from']} until {report['to']}:")
    print_table(
        [*map(str.upper, keys), *_HOURS.values()],
        ([*map(row.get, keys), *(f"{row[key]:.2f}" for key in _HOURS)] for row in rows),
    )
    if report["countedUntil"] is None:
        warn("history is still being counted, so these figures may be too low")
