"""Commands on one job."""

import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Annotated, Unpack

import typer

from batchyard_client import Client
from batchyard_client.commands.options import seconds_in
from batchyard_client.commands.output import (
    Format,
    FormatOption,
    age,
    duration,
    print_data,
    print_error,
    printable,
    seconds_until,
    warn,
    warn_unless_scheduling,
)
from batchyard_client.errors import ApiError, TimedOut
from batchyard_client.flow_jobs import FlowJobs
from batchyard_client.flows import Flow
from batchyard_client.jobs import Job, LogChoice, Why

app = typer.Typer()


def complete_job(incomplete: str) -> list[str]:
    with suppress(ApiError):
        jobs = islice(Client().jobs.list(), 500)
        return sorted({job.name for job in jobs if job.name.startswith(incomplete)})
    return []


Name = Annotated[str, typer.Argument(help="The job's name or id.", autocompletion=complete_job)]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="Only in this namespace.")]
TIMED_OUT = 124  # the exit status of timeout(1)


@app.command()
def logs(
    name: Name,
    namespace: Namespace = None,
    task: Annotated[str | None, typer.Option(help="Only this task.")] = None,
    index: Annotated[int | None, typer.Option(help="Only this replica.")] = None,
    attempt: Annotated[int | None, typer.Option(help="This attempt, not the latest.")] = None,
    container: Annotated[str | None, typer.Option("--container", "-c", help="Only this container.")] = None,
    step: Annotated[str | None, typer.Option(help="Only this step of a flow.")] = None,
    item: Annotated[int | None, typer.Option(min=0, help="Only this item of a sweep.")] = None,
    tail: Annotated[int | None, typer.Option(help="Only this many lines from the end of each log.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Stream the logs until the job stops.")
    ] = False,
) -> None:
    """Print what a job's containers have written, or those of a flow's steps or a sweep's items."""
    client = Client()
    found = job_or_flow(client, name, namespace)
    choice = LogChoice(task=task, index=index, attempt=attempt, container=container, tail=tail)
    if isinstance(found, Flow):
        if found.is_sweep and item is None:  # Slurm's users call an item's number its index
            item = choice.pop("index")
        print_flow_logs(client, found, step, item, follow, choice)
    elif step or item is not None:
        raise typer.BadParameter(f"{name} is a job, so it has no steps or items")
    elif (
        not print_logs(client, found, follow, follow, **choice)
        and not (job := client.jobs.get(found)).succeeded
    ):
        warn(f"there is no output; {state_of(job)}")


def print_flow_logs(
    client: Client, flow: Flow, step: str | None, item: int | None, follow: bool, choice: LogChoice
) -> None:
    """Prints the logs of a flow's jobs, in the order of its steps and items."""
    for job in FlowJobs(client, flow, step, item, follow):
        if item is None:
            print(f"== {job.name}", flush=True)
        try:
            print_logs(client, job.id, follow, follow, **choice)
        except ApiError as error:
            warn(error)


def job_or_flow(client: Client, name: str, namespace: str | None) -> Job | Flow:
    if not isinstance(found := client.find(name, namespace), Job | Flow):
        raise typer.BadParameter("give a job or a flow")
    return found


def print_logs(
    client: Client,
    job: Job | str,
    follow: bool = False,
    mark_attempts: bool = False,
    **choice: Unpack[LogChoice],
) -> int:
    written = 0
    for chunk in client.jobs.stream_logs(job, follow=follow, mark_attempts=mark_attempts, **choice):
        written += sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()
    return written


@app.command()
def wait(
    name: Name,
    namespace: Namespace = None,
    timeout: Annotated[
        float | None,
        typer.Option(parser=seconds_in, metavar="DURATION", help="Give up after so long, such as 10m."),
    ] = None,
) -> None:
    """Wait for a job or a flow to stop. Exits 0 if it Completed, 124 on a timeout, and 1 otherwise."""
    client = Client()
    found = job_or_flow(client, name, namespace)
    warn_unless_scheduling(client)
    try:
        if isinstance(found, Flow):
            raise typer.Exit(not client.flows.wait(found, timeout, state_printer()).succeeded)
        raise typer.Exit(not client.jobs.wait(found, timeout, state_printer()).succeeded)
    except TimedOut as error:
        print_error(error)
        raise typer.Exit(TIMED_OUT) from None


@app.command()
def why(name: Name, namespace: Namespace = None, output: FormatOption = Format.TABLE) -> None:
    """Say why a job waits, where it stands in line, and why it was evicted."""
    client = Client()
    found = job_or_flow(client, name, namespace)
    answer = client.flows.get(found, items=False) if isinstance(found, Flow) else client.jobs.why(found)
    if output is not Format.TABLE:
        print_data(answer.raw, output)
        return
    lines = [state_of(answer)]
    if isinstance(answer, Flow):
        lines += [f"step {step}: {each.message}" for step, each in answer.steps.items() if each.message]
        print("\n".join(map(printable, lines)))
        return
    if position := answer.position:
        more = f" and {position - 1 - len(answer.ahead)} more" if position - 1 > len(answer.ahead) else ""
        behind = f", behind {', '.join(answer.ahead)}{more}" if answer.ahead else ""
        lines.append(f"It is number {position} in line in queue {answer.queue}{behind}.")
        if start := answer.estimated_start:
            lines.append(f"Going by time limits, it should start within {duration(seconds_until(start))}.")
        else:
            lines.append("There is no start estimate: some job in its way has no time limit.")
    for each in answer.evictions:
        refused = " (the cluster refused)" if each.outcome == "Refused" else ""
        lines.append(f"{age(each.at)} ago, {each.pods} of its pods: {each.message}{refused}")
    print("\n".join(map(printable, lines)))
    if answer.note:
        warn(answer.note)


def state_of(run: Job | Flow | Why) -> str:
    if isinstance(run, Flow):
        counts = run.item_counts or run.step_counts
        text = ", ".join(f"{count:,} {phase.lower()}" for phase, count in counts.items() if count)
        detail = (
            "; ".join(filter(None, (text, run.message))) if run.is_sweep else run.message or f"steps: {text}"
        )
        return printable(f"{run.noun} {run.name} is {run.phase}: {detail}")
    pods = run.pods if isinstance(run, Job) and run.phase == "Running" else {}
    progress = ", ".join(f"{count} {state}" for state, count in pods.items() if count and state != "total")
    detail = run.reason or run.message or (progress and f"of {pods['total']} pods, {progress}")
    return printable(f"job {run.name} is {run.phase}" + (f": {detail}" if detail else ""))


def state_printer() -> Callable[[Job | Flow], None]:
    """An `on_change` for `wait`, which prints each new state once."""
    shown = ""

    def print_state(run: Job | Flow) -> None:
        nonlocal shown
        if state_of(run) != shown:
            print(shown := state_of(run), flush=True)

    return print_state
