"""Listing things."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Annotated, Any, NamedTuple
from urllib.parse import quote

import typer

from batchyard.cli.client import ROUTES, Client
from batchyard.cli.flows import delete_template, flow_row
from batchyard.cli.jobs import Namespace
from batchyard.cli.output import (
    Format,
    FormatOption,
    age,
    amounts,
    duration,
    print_data,
    print_table,
    seconds_until,
    warn,
)
from batchyard.jobs.wording import job_state, phases_called, pod_counts

app = typer.Typer()


class Listing(NamedTuple):
    path: str
    headings: Sequence[str]
    row: Callable[[Any], Sequence[object]]


def _job_row(job: Any) -> Sequence[object]:
    return (
        job["name"],
        job["queue"],
        job_state(job["phase"]),
        pod_counts(job["pods"]),
        age(job["submittedAt"]),
        job["reason"] or job["message"],
    )


_JOBS = Listing("jobs/", ("NAME", "QUEUE", "PHASE", "PODS", "AGE", "DETAIL"), _job_row)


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


def _template_row(template: Any) -> Sequence[object]:
    parameters = (
        each["name"] + (f"={each['default']}" if "default" in each else "") for each in template["parameters"]
    )
    return template["name"], template["namespace"], template["owner"], ", ".join(parameters)


def _schedule_row(each: Any) -> Sequence[object]:
    last, following = each["lastScheduleTime"], each["nextScheduleTime"]
    return (
        each["name"],
        each["schedule"],
        each["timeZone"],
        f"{age(last)} ago" if last else "-",
        f"in {duration(seconds_until(following))}" if following else "suspended",
        each["message"],
    )


_BY_ID = {
    "jobs": _JOBS,
    "flows": Listing("flows/", ("NAME", "PHASE", "STEPS", "AGE", "DETAIL"), flow_row),
    "templates": Listing("templates/", ("NAME", "NAMESPACE", "OWNER", "PARAMETERS"), _template_row),
    "cronjobs": Listing("cronjobs/", ("NAME", "SCHEDULE", "ZONE", "LAST", "NEXT", "DETAIL"), _schedule_row),
}
_LISTINGS = {kind: _BY_ID[route] for kind, route in ROUTES.items()}
_LISTINGS |= {"queues": _QUEUES, "queue": _QUEUES, "priorityclasses": _CLASSES, "priorityclass": _CLASSES}
_KINDS = "jobs, flows, templates, cronjobs, queues or priorityclasses"
Kind = Annotated[str, typer.Argument(help=f"{_KINDS}.")]


@app.command()
def get(
    kind: Kind,
    name: Annotated[str | None, typer.Argument(help="Show only the one with this name or id.")] = None,
    output: FormatOption = Format.TABLE,
    namespace: Namespace = None,
    queue: Annotated[str | None, typer.Option(help="Only in this queue.")] = None,
    phase: Annotated[list[str] | None, typer.Option(help="Only in this phase; may be repeated.")] = None,
    limit: Annotated[int, typer.Option(min=0, help="The most rows to list; 0 for all.")] = 200,
) -> None:
    """List resources of one kind. Jobs and flows come newest first."""
    client, listing = Client.from_environment(), _listing(kind)
    if name is not None:
        data = client.call("GET", _path(client, listing, name, namespace))
    else:
        if phase and listing is _JOBS:
            phase = [each for state in phase for each in phases_called(state)]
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
    """Delete one resource. A job's pods, logs and history go with it, and so do a flow's jobs."""
    client, listing = Client.from_environment(), _listing(kind)
    path = _path(client, listing, name, namespace)
    if listing is _BY_ID["templates"]:
        delete_template(client, path)
    else:
        client.call("DELETE", path)
    print(f"{name} deleted")


def _listing(kind: str) -> Listing:
    if kind.lower() not in _LISTINGS:
        raise typer.BadParameter(f"must be {_KINDS}", param_hint="KIND")
    return _LISTINGS[kind.lower()]


def _path(client: Client, listing: Listing, name: str, namespace: str | None) -> str:
    route = listing.path[:-1]
    return f"{route}/{client.id_of(route, name, namespace) if route in _BY_ID else quote(name, safe='')}/"
