from typing import Annotated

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
from batchyard_client.flows import Flow, Template
from batchyard_client.jobs import Job, Pod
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
    found = client.find("/".join(name), namespace)
    if isinstance(found, Job):
        _describe_job(client, client.jobs.get(found), output)
    elif not isinstance(found, Flow):
        whole = client.templates.get(found) if isinstance(found, Template) else client.cronjobs.get(found)
        print_data(whole.raw, Format.YAML if output is Format.TABLE else output)
    elif output is Format.TABLE:
        draw_flow(client.flows.get(found))
    else:
        print_data(client.flows.get(found).raw, output)


def _describe_job(client: Client, job: Job, output: Format) -> None:
    pods, events = list(client.jobs.pods(job)), list(client.jobs.events(job))
    if output is not Format.TABLE:
        parts = {"pods": [each.raw for each in pods], "events": [each.raw for each in events]}
        print_data({"job": job.raw, **parts}, output)
        return
    spec = job.manifest["spec"] if job.manifest else {}
    facts = {
        "Name": f"{job.name} ({job.id})",
        "Namespace": job.namespace,
        "Queue": f"{job.queue}, at priority {job.priority}",
        "Submitted": f"{age(job.submitted_at)} ago by {job.owner}",
        "Source": job.source,
        "Labels": ", ".join(f"{key}={value}" for key, value in job.labels.items()),
        "Code": _code_in_words(spec.get("code")),
        "Artifacts": ", ".join(spec.get("artifacts", ())),
        "Phase": job_state(job.phase),
        "Why": job.reason or job.message,
        "Pods": pod_counts(job.pods),
        "Restarts": f"{job.retries} retries, {job.evictions} evictions",
    }
    print("\n".join(f"{key + ':':<11}{printable(value)}" for key, value in facts.items() if value))
    _print_last(
        ("POD", "ATTEMPT", "NODE", "STATE", "EXIT", "REQUESTS", "DETAIL"),
        [_pod_row(job, pod) for pod in pods],
    )
    _print_last(
        ("AGO", "EVENT", "DETAIL"),
        [(age(each.at), job_state(each.type), each.message) for each in events],
    )


def _code_in_words(code: dict[str, str] | None) -> str:
    if code and "commit" in code:
        return f"commit {code['commit']}{' with changes' * ('dirty' in code)}"
    return code["digest"] if code else ""


def _pod_row(job: Job, pod: Pod) -> tuple[object, ...]:
    label = pod.name if job.source else f"{pod.task}-{pod.index}"
    return (
        label,
        pod.attempt,
        pod.node,
        pod_state(pod.phase, pod.fate, pod.stop_cause, pod.gone),
        pod.exit_code,
        amounts(pod.requests),
        pod.stop_cause or pod.message,
    )


def _print_last(headings: tuple[str, ...], rows: list[tuple[object, ...]]) -> None:
    if rows:
        print(f"\nThe last {_ROWS} of {len(rows)}; -o json has all:" if len(rows) > _ROWS else "")
        print_table(headings, rows[-_ROWS:])
