"""Listing things."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Annotated, Any, NamedTuple
from urllib.parse import quote

import typer

from batchyard.cli.client import Client
from batchyard.cli.jobs import Namespace
from batchyard.cli.output import Format, FormatOption, age, amounts, print_data, print_table, warn

app = typer.Typer()


class Listing(NamedTuple):
    path: str
    headings: Sequence[str]
    row: Callable[[Any], Sequence[object]]


def _job_row(job: Any) -> Sequence[object]:
    pods = job["pods"]
    started = f"{pods['running'] + pods['succeeded'] + pods['failed']}/{pods['total']}"
    return (
        job["name"],
        job["queue"],
        job["phase"],
        started,
        age(job["submittedAt"]),
        job["reason"] or job["message"],
    )


_JOBS = Listing("jobs/", ("NAME", "QUEUE", "PHASE", "STARTED", "AGE", "DETAIL"), _job_row)


def _queue_row(queue: Any) -> Sequence[object]:
    spec, status = queue["spec"], queue["status"]
    for warning in status.get("warnings", ()):
        warn(f"queue {queue['name']}: {warning}")
    quotas = (amounts(spec[key], always=True) for key in ("guarantee", "deserved", "capability"))
    figures = (amounts(status.get(key)) for key in ("fairShare", "used"))
    return queue["name"], spec.get("parent", "-"), status["state"], *quotas, *figures


_QUEUES = Listing(
    "queues/",
    ("NAME", "PARENT", "STATE", "GUARANTEE", "DESERVED", "CAPABILITY", "FAIR SHARE", "USED"),
    _queue_row,
)
_CLASSES = Listing(
    "priorityclasses/",
    ("NAME", "VALUE", "DEFAULT", "DESCRIPTION"),
    lambda each: (each["name"], each["value"], "yes" if each["globalDefault"] else "", each["description"]),
)
_LISTINGS = {
    "jobs": _JOBS,
    "job": _JOBS,
    "queues": _QUEUES,
    "queue": _QUEUES,
    "priorityclasses": _CLASSES,
    "priorityclass": _CLASSES,
}
Kind = Annotated[str, typer.Argument(help="jobs, queues or priorityclasses.")]


@app.command()
def get(
    kind: Kind,
    name: Annotated[str | None, typer.Argument(help="One of them, by name; a job also by id.")] = None,
    output: FormatOption = Format.TABLE,
    namespace: Namespace = None,
    queue: Annotated[str | None, typer.Option(help="Only jobs of this queue.")] = None,
    phase: Annotated[list[str] | None, typer.Option(help="Only jobs in this phase; may be repeated.")] = None,
    limit: Annotated[int, typer.Option(min=0, help="At most so many; 0 for all.")] = 200,
) -> None:
    """List jobs, newest first, or queues or priority classes."""
    client, listing = Client.from_environment(), _listing(kind)
    if name is not None:
        data = client.call("GET", _path(client, listing, name, namespace))
    else:
        found = client.each(listing.path, namespace=namespace, queue=queue, phase=phase, limit=500)
        data = list(islice(found, limit or None))
        if next(found, None):
            warn(f"there are more than these {limit}; --limit 0 lists all")
    if output is not Format.TABLE:
        print_data(data, output)
        return
    print_table(listing.headings, map(listing.row, data if name is None else [data]))
    client.warn_unless_scheduling()


@app.command()
def delete(kind: Kind, name: str, namespace: Namespace = None) -> None:
    """Delete a job with its pods, logs and history, or a queue or a priority class."""
    client = Client.from_environment()
    client.call("DELETE", _path(client, _listing(kind), name, namespace))
    print(f"{name} deleted")


def _listing(kind: str) -> Listing:
    if kind.lower() not in _LISTINGS:
        raise typer.BadParameter("must be jobs, queues or priorityclasses", param_hint="KIND")
    return _LISTINGS[kind.lower()]


def _path(client: Client, listing: Listing, name: str, namespace: str | None) -> str:
    return f"{listing.path}{client.job_id(name, namespace) if listing is _JOBS else quote(name, safe='')}/"
