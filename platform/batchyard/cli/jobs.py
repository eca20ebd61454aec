"""Commands on one job."""

import math
import sys
import time
from contextlib import suppress
from typing import Annotated, Any

import typer

from batchyard.cli.client import Client
from batchyard.cli.output import (
    Format,
    FormatOption,
    age,
    duration,
    print_data,
    printable,
    seconds_until,
    warn,
)
from batchyard.errors import Refusal, Unavailable

app = typer.Typer()


def complete_job(incomplete: str) -> list[str]:
    with suppress(Refusal):
        jobs = Client.from_environment().call("GET", "jobs/", limit=500)["results"]
        return sorted({job["name"] for job in jobs if job["name"].startswith(incomplete)})
    return []


Name = Annotated[str, typer.Argument(help="The job's name or id.", autocompletion=complete_job)]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="Only jobs of this namespace.")]
TIMED_OUT = 124  # as timeout(1) has it
_OUTAGE_SECONDS = 60


@app.command()
def logs(
    name: Name,
    namespace: Namespace = None,
    task: Annotated[str | None, typer.Option(help="Only this task.")] = None,
    index: Annotated[int | None, typer.Option(help="Only this replica.")] = None,
    attempt: Annotated[int | None, typer.Option(help="This attempt, not the latest.")] = None,
    container: Annotated[str | None, typer.Option("--container", "-c", help="Only this container.")] = None,
    tail: Annotated[int | None, typer.Option(help="Only the last so many lines of each log.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the job stops.")] = False,
) -> None:
    """Print what a job's containers have written."""
    client = Client.from_environment()
    job_id = client.job_id(name, namespace)
    choice = {
        "task": task,
        "index": index,
        "attempt": attempt,
        "container": container,
        "tail": tail,
        "follow": follow,
    }
    if (
        not print_logs(client, job_id, **choice)
        and (job := client.call("GET", f"jobs/{job_id}/"))["phase"] != "Completed"
    ):
        warn(f"there is no output; {state_of(job)}")


def print_logs(client: Client, job_id: str, **choice: Any) -> int:
    written = 0
    for chunk in client.stream("GET", f"jobs/{job_id}/logs/", **choice):
        written += sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()
    return written


@app.command()
def wait(
    name: Name,
    namespace: Namespace = None,
    timeout: Annotated[float | None, typer.Option(min=0, help="Give up after so many seconds.")] = None,
) -> None:
    """Wait for a job to end or be suspended. Exits 0 if it Completed, 124 on a timeout, and 1 otherwise."""
    client = Client.from_environment()
    job_id = client.job_id(name, namespace)
    client.warn_unless_scheduling()
    job = await_end(client, job_id, math.inf if timeout is None else timeout)
    if not _has_stopped(job):
        print(f"error: job {job['name']} has not ended after {timeout:g} s", file=sys.stderr)
        raise typer.Exit(TIMED_OUT)
    raise typer.Exit(job["phase"] != "Completed")


@app.command()
def why(name: Name, namespace: Namespace = None, output: FormatOption = Format.TABLE) -> None:
    """Say why a job waits, where it stands in line, and why it was evicted."""
    client = Client.from_environment()
    answer = client.call("GET", f"jobs/{client.job_id(name, namespace)}/why/")
    if output is not Format.TABLE:
        print_data(answer, output)
        return
    lines = [state_of(answer)]
    if position := answer["position"]:
        more = (
            f" and {position - 1 - len(answer['ahead'])} more" if position - 1 > len(answer["ahead"]) else ""
        )
        behind = f", behind {', '.join(answer['ahead'])}{more}" if answer["ahead"] else ""
        lines.append(f"It is number {position} in line in queue {answer['queue']}{behind}.")
        if start := answer["estimatedStart"]:
            lines.append(f"Going by time limits, it should start within {duration(seconds_until(start))}.")
        else:
            lines.append("There is no start estimate: some job in its way has no time limit.")
    for each in answer["evictions"]:
        refused = " (the cluster refused)" if each["outcome"] == "Refused" else ""
        lines.append(f"{age(each['at'])} ago, {each['pods']} of its pods: {each['message']}{refused}")
    print("\n".join(map(printable, lines)))
    if answer["note"]:
        warn(answer["note"])


def state_of(job: Any) -> str:
    pods = job.get("pods", {}) if job["phase"] == "Running" else {}
    progress = ", ".join(f"{count} {state}" for state, count in pods.items() if count and state != "total")
    detail = job["reason"] or job["message"] or (progress and f"of {pods['total']} pods, {progress}")
    return printable(f"job {job['name']} is {job['phase']}" + (f": {detail}" if detail else ""))


def await_end(client: Client, job_id: str, seconds: float, quietly: bool = False) -> Any:
    """Prints each change, and rides out a restart of the server."""
    began = answered = time.monotonic()
    job, shown = client.call("GET", f"jobs/{job_id}/"), ""
    while True:
        if state_of(job) != shown and not quietly:
            print(shown := state_of(job), flush=True)
        waited = time.monotonic() - began
        if _has_stopped(job) or waited >= seconds:
            return job
        time.sleep(min(0.1 + waited / 20, 2, seconds - waited))
        try:
            job, answered = client.call("GET", f"jobs/{job_id}/"), time.monotonic()
        except Unavailable:
            if time.monotonic() - answered > _OUTAGE_SECONDS:
                raise


def _has_stopped(job: Any) -> bool:
    return bool(job["finishedAt"]) or job["phase"] == "Aborted"
