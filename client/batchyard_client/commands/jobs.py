"""Commands on one job."""

import math
import sys
import time
from contextlib import suppress
from typing import Annotated, Any

import typer

from batchyard_client import Client
from batchyard_client.commands.output import (
    Format,
    FormatOption,
    age,
    duration,
    print_data,
    printable,
    seconds_until,
    warn,
    warn_unless_scheduling,
)
from batchyard_client.errors import ApiError, NotFound, Unavailable

app = typer.Typer()


def complete_job(incomplete: str) -> list[str]:
    with suppress(ApiError):
        jobs = Client().http.call("GET", "jobs/", limit=500)["results"]
        return sorted({job["name"] for job in jobs if job["name"].startswith(incomplete)})
    return []


Name = Annotated[str, typer.Argument(help="The job's name or id.", autocompletion=complete_job)]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="Only in this namespace.")]
TIMED_OUT = 124  # the exit status of timeout(1)
_OUTAGE_SECONDS = 60
_HAS_RUN = ("Running", "Completing", "Completed", "Failed")


@app.command()
def logs(
    name: Name,
    namespace: Namespace = None,
    task: Annotated[str | None, typer.Option(help="Only this task.")] = None,
    index: Annotated[int | None, typer.Option(help="Only this replica.")] = None,
    attempt: Annotated[int | None, typer.Option(help="This attempt, not the latest.")] = None,
    container: Annotated[str | None, typer.Option("--container", "-c", help="Only this container.")] = None,
    step: Annotated[str | None, typer.Option(help="Only this step of a flow.")] = None,
    tail: Annotated[int | None, typer.Option(help="Only this many lines from the end of each log.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Stream the logs until the job stops.")
    ] = False,
) -> None:
    """Print what a job's containers have written, or those of a flow's steps."""
    client = Client()
    route, job_id = _job_or_flow(client, name, namespace)
    choice = {
        "task": task,
        "index": index,
        "attempt": attempt,
        "container": container,
        "tail": tail,
        "follow": follow,
        "markAttempts": follow or None,
    }
    if route == "flows":
        _print_flow_logs(client, job_id, step, choice)
    elif step:
        raise typer.BadParameter(f"{name} is a job, so it has no steps", param_hint="--step")
    elif (
        not print_logs(client, job_id, **choice)
        and (job := client.http.call("GET", f"jobs/{job_id}/"))["phase"] != "Completed"
    ):
        warn(f"there is no output; {state_of(job)}")


def _print_flow_logs(client: Client, flow_id: str, only: str | None, choice: dict[str, Any]) -> None:
    """Prints the logs of a flow's jobs, in the order of its steps."""
    shown: set[str] = set()
    suspended: set[str] = set()  # these are shown again once they have run again
    while True:
        flow = client.http.call("GET", f"flows/{flow_id}/")
        if only and only not in flow["steps"]:
            raise NotFound(f"flow {flow['name']} has no step {only}")
        steps = [step for name, step in flow["steps"].items() if only in (None, name)]
        jobs = [job for step in steps for item in step["items"] for job in item["jobs"]]
        resumed = {key for key in suspended if _phase_of(client, key) in _HAS_RUN}
        shown, suspended = shown - resumed, suspended - resumed
        for job in (each for each in jobs if each["id"] not in shown):
            shown.add(job["id"])
            print(f"== {job['name']}", flush=True)
            try:
                print_logs(client, job["id"], **choice)
            except ApiError as error:
                warn(error)
            if choice["follow"] and _phase_of(client, job["id"]) == "Aborted":
                suspended.add(job["id"])
        if not choice["follow"] or all(step["finishedAt"] for step in steps):
            return
        time.sleep(0.5)


def _phase_of(client: Client, job_id: str) -> str:
    with suppress(NotFound):
        return str(client.http.call("GET", f"jobs/{job_id}/")["phase"])
    return ""


def _job_or_flow(client: Client, name: str, namespace: str | None) -> tuple[str, str]:
    route, key = client.locate(name, namespace)
    if route not in ("jobs", "flows"):
        raise typer.BadParameter("give a job or a flow")
    return route, key


def print_logs(client: Client, job_id: str, **choice: Any) -> int:
    written = 0
    for chunk in client.http.stream("GET", f"jobs/{job_id}/logs/", **choice):
        written += sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()
    return written


@app.command()
def wait(
    name: Name,
    namespace: Namespace = None,
    timeout: Annotated[float | None, typer.Option(min=0, help="Give up after this many seconds.")] = None,
) -> None:
    """Wait for a job or a flow to stop. Exits 0 if it Completed, 124 on a timeout, and 1 otherwise."""
    client = Client()
    route, job_id = _job_or_flow(client, name, namespace)
    warn_unless_scheduling(client)
    job = await_end(client, job_id, math.inf if timeout is None else timeout, route=route)
    if not _has_stopped(job):
        print(f"error: {route[:-1]} {job['name']} has not ended after {timeout:g} s", file=sys.stderr)
        raise typer.Exit(TIMED_OUT)
    raise typer.Exit(job["phase"] != "Completed")


@app.command()
def why(name: Name, namespace: Namespace = None, output: FormatOption = Format.TABLE) -> None:
    """Say why a job waits, where it stands in line, and why it was evicted."""
    client = Client()
    route, key = _job_or_flow(client, name, namespace)
    answer = client.http.call("GET", f"jobs/{key}/why/" if route == "jobs" else f"flows/{key}/")
    if output is not Format.TABLE:
        print_data(answer, output)
        return
    lines = [state_of(answer)]
    if route == "flows":
        lines += [
            f"step {step}: {each['message']}" for step, each in answer["steps"].items() if each["message"]
        ]
        print("\n".join(map(printable, lines)))
        return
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
    if counts := job.get("stepCounts"):
        steps = ", ".join(f"{count} {phase.lower()}" for phase, count in counts.items() if count)
        return printable(f"flow {job['name']} is {job['phase']}: {job['message'] or f'steps: {steps}'}")
    pods = job.get("pods", {}) if job["phase"] == "Running" else {}
    progress = ", ".join(f"{count} {state}" for state, count in pods.items() if count and state != "total")
    detail = job["reason"] or job["message"] or (progress and f"of {pods['total']} pods, {progress}")
    return printable(f"job {job['name']} is {job['phase']}" + (f": {detail}" if detail else ""))


def await_end(client: Client, job_id: str, seconds: float, quietly: bool = False, route: str = "jobs") -> Any:
    """Prints each change, and keeps trying while the server restarts."""
    began = answered = time.monotonic()
    job, shown = client.http.call("GET", f"{route}/{job_id}/"), ""
    while True:
        if state_of(job) != shown and not quietly:
            print(shown := state_of(job), flush=True)
        waited = time.monotonic() - began
        if _has_stopped(job) or waited >= seconds:
            return job
        time.sleep(min(0.1 + waited / 20, 2, seconds - waited))
        try:
            job, answered = client.http.call("GET", f"{route}/{job_id}/"), time.monotonic()
        except Unavailable:
            if time.monotonic() - answered > _OUTAGE_SECONDS:
                raise


def _has_stopped(job: Any) -> bool:
    return bool(job["finishedAt"]) or job["phase"] == "Aborted"
