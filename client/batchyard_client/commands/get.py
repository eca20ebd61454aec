"""Listing and deleting things."""

from collections.abc import Iterable, Iterator
from inspect import signature
from itertools import islice
from typing import Annotated, Any

import typer

from batchyard_client import Client
from batchyard_client.commands.flows import delete_template
from batchyard_client.commands.jobs import Namespace
from batchyard_client.commands.listings import BY_ID, JOBS, LISTINGS, NODES, USERS, Listing
from batchyard_client.commands.options import moment_in
from batchyard_client.commands.output import (
    Format,
    FormatOption,
    print_data,
    print_table,
    warn,
    warn_unless_scheduling,
)
from batchyard_client.errors import Invalid, Problem
from batchyard_client.model import Model
from batchyard_client.reports import Hours, Usage
from batchyard_client.resource import OwnedCollection
from batchyard_client.selectors import parse_selector

app = typer.Typer()

_DELETED = (
    "jobs, flows, sweeps, templates, cronjobs, queues, priorityclasses, reservations, groups or queueroles"
)
_LISTED = _DELETED.replace(" or", ",") + ", users, nodes or usage"
_NEWEST_RUNS = 200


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
    since: Annotated[
        str | None,
        typer.Option(
            "--since", "--from", help="Submitted since, such as 2h or a date. For usage: its start."
        ),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option("--before", "--to", help="Submitted before. For usage: its last date or end."),
    ] = None,
    user: Annotated[str | None, typer.Option(help="For usage: only this user's.")] = None,
    by: Annotated[str | None, typer.Option(help="For usage: queue, user or queue,user.")] = None,
) -> None:
    """List resources of one kind. Jobs and flows come newest first. `-o yaml` prints manifests."""
    if kind.lower() == "usage":
        if any(each is not None for each in (name, namespace, phase, selector, limit)):
            raise typer.BadParameter("usage takes only --from, --to, --queue, --user, --by and --output")
        _print_usage(Client().usage(since, until, queue=queue, user=user, by=by), output)
        return
    listing = _listing(kind, _LISTED)
    is_of_runs = listing in (JOBS, BY_ID["flows"])
    if user or by:
        raise typer.BadParameter("--user and --by are for usage")
    if (since or until) and (name is not None or not is_of_runs):
        raise typer.BadParameter("--since and --before are for usage, and for lists of jobs and flows")
    if selector is not None and (name is not None or listing is USERS):
        raise typer.BadParameter("is for a list of a kind that has labels", param_hint="--selector")
    client = Client()
    if name is not None:
        rows = [_one(client, listing, name, namespace)]
    else:
        filters: dict[str, Any] = {"namespace": namespace, "queue": queue, "phase": phase}
        if is_of_runs:  # the server knows their labels
            filters |= {"since": moment_in(since, "--since"), "before": moment_in(until, "--before")}
            filters |= {"selector": selector, "sweep": kind.lower().startswith("sweep")}
            selector = selector if selector == "" else None
        manifests = listing in BY_ID.values() and (output is Format.YAML or selector is not None)
        found = _list(client, listing, manifests=manifests, **filters)
        if limit is None:
            limit = _NEWEST_RUNS if is_of_runs else 0
        found = found if selector is None else _matching(found, selector)
        rows = list(islice(found, limit or None))
        if next(found, None):
            warn(f"there are more than these {limit}; --limit 0 lists all")
    if output is Format.TABLE:
        _print_rows(listing, rows, has_labels=is_of_runs and any(each.raw["labels"] for each in rows))
        warn_unless_scheduling(client)
        return
    data = [
        _as_manifest(each.raw) if output is Format.YAML and "manifest" in each.raw else each.raw
        for each in rows
    ]
    print_data(data if name is None else data[0], output)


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
    if listing is BY_ID["templates"]:
        delete_template(client, name, namespace)
    elif isinstance(resource := getattr(client, listing.resource), OwnedCollection):
        resource.delete(name, namespace)
    else:
        resource.delete(name)
    print(f"{name} deleted")


def _print_rows(listing: Listing, rows: list[Model], has_labels: bool) -> None:
    headings, cells = list(listing.headings), [list(listing.row(each)) for each in rows]
    if has_labels:
        headings.insert(-1, "LABELS")
        for row, each in zip(cells, rows, strict=True):
            row.insert(-1, ",".join(f"{key}={value}" for key, value in each.raw["labels"].items()) or "-")
    print_table(headings, cells)


def _listing(kind: str, kinds: str) -> Listing:
    if kind.lower() not in LISTINGS:
        raise typer.BadParameter(f"must be {kinds}", param_hint="KIND")
    return LISTINGS[kind.lower()]


def _one(client: Client, listing: Listing, name: str, namespace: str | None) -> Model:
    resource = getattr(client, listing.resource)
    found: Model = (
        resource.get(name, namespace) if isinstance(resource, OwnedCollection) else resource.get(name)
    )
    return found


def _list(client: Client, listing: Listing, **filters: Any) -> Iterator[Model]:
    """The server refuses a filter that a kind lacks, where the SDK passes all filters on."""
    method, given = (
        getattr(client, listing.resource).list,
        {key: each for key, each in filters.items() if each},
    )
    taken = signature(method).parameters
    if "filters" not in taken and (unknown := [key for key in given if key not in taken]):
        raise Invalid(f"--{unknown[0]} does not apply to {listing.resource.replace('_', ' ')}")
    rows: Iterable[Model] = method(**given)
    return iter(rows)


def _matching(rows: Iterator[Model], selector: str) -> Iterator[Model]:
    try:
        requirements = parse_selector(selector)
    except ValueError as error:
        raise Invalid(Problem(str(error), field="--selector")) from None
    for row in rows:
        metadata = row.raw["manifest"]["metadata"] if "manifest" in row.raw else row.raw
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
        "labels",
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


def _print_usage(report: Usage, output: Format) -> None:
    if output is not Format.TABLE:
        print_data(report.raw, output)
        return
    results = report.results
    keys = [key for key in ("queue", "user") if any(key in each.raw for each in results)] or ["queue"]
    rows = [[*map(each.raw.get, keys), *_hours(each)] for each in results]
    rows.append(["(total)", *[""] * (len(keys) - 1), *_hours(report.total)])
    print(f"From {report.raw['from']} until {report.raw['to']}:")
    print_table([*map(str.upper, keys), "GPU HOURS", "CPU HOURS", "MEMORY GIB HOURS"], rows)
    if report.counted_until is None:
        warn("history is still being counted, so these figures may be too low")


def _hours(hours: Hours) -> list[str]:
    return [f"{each:.2f}" for each in (hours.gpu_hours, hours.cpu_hours, hours.memory_gib_hours)]
