from typing import Annotated, Any

import typer

from batchyard_client import Client
from batchyard_client.commands.flows import draw_flow
from batchyard_client.commands.jobs import Namespace, complete_job
from batchyard_client.commands.output import (
    Format,
    FormatOption,
    age,
    amounts,
    print_data,
    print_table,
    printable,
)
from batchyard_client.wording import job_state, pod_counts, pod_state

app = typer.Typer()

_ROWS = 50


@app.command()
def describe(
    name: Annotated[list[str], typer.Argument(metavar="[KIND] NAME", autocompletion=complete_job)],
    namespace: Namespace = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Show a job with its pods and history, a flow with its steps, a template or a cronjob."""
    if len(name) > 2:
        raise typer.BadParameter("give one name or id")
    client = Client()
    route, key = client.locate("/".join(name), namespace)
    found = client.http.call("GET", path := f"{route}/{key}/")
    if route == "jobs":
        _describe_job(client, path, found, output)
    elif route == "flows" and output is Format.TABLE:
        draw_flow(found)
    else:
        print_data(found, Format.YAML if output is Format.TABLE else output)


def _describe_job(client: Client, path: str, job: Any, output: Format) -> None:
    pods, events = (list(client.http.each(f"{path}{part}/", limit=1000)) for part in ("pods", "events"))
    if output is not Format.TABLE:
        print_data({"job": job, "pods": pods, "events": events}, output)
        return
    facts = {
        "Name": f"{job['name']} ({job['id']})",
        "Namespace": job["namespace"],
        "Queue": f"{job['queue']}, at priority {job['priority']}",
        "Submitted": f"{age(job['submittedAt'])} ago by {job['owner']}",
        "Source": job.get("source", ""),
        "Phase": job_state(job["phase"]),
        "Why": job["reason"] or job["message"],
        "Pods": pod_counts(job["pods"]),
        "Restarts": f"{job['retries']} retries, {job['evictions']} evictions",
    }
    print("\n".join(f"{key + ':':<11}{printable(value)}" for key, value in facts.items() if value))
    _print_last(
        ("POD", "ATTEMPT", "NODE", "STATE", "EXIT", "REQUESTS", "DETAIL"),
        [_pod_row(job, pod) for pod in pods],
    )
    _print_last(
        ("AGO", "EVENT", "DETAIL"),
        [(age(each["at"]), job_state(each["type"]), each["message"]) for each in events],
    )


def _pod_row(job: Any, pod: Any) -> tuple[object, ...]:
    label = pod["name"] if job.get("source") else f"{pod['task']}-{pod['index']}"
    return (
        label,
        pod["attempt"],
        pod["node"],
        pod_state(pod["phase"], pod["fate"], pod["stopCause"], pod["gone"]),
        pod["exitCode"],
        amounts(pod["requests"]),
        pod["stopCause"] or pod["message"],
    )


def _print_last(headings: tuple[str, ...], rows: list[tuple[object, ...]]) -> None:
    if rows:
        print(f"\nThe last {_ROWS} of {len(rows)}; -o json has all:" if len(rows) > _ROWS else "")
        print_table(headings, rows[-_ROWS:])
