"""Commands that change jobs: those named, or all that match a filter."""

import sys
from typing import Annotated, Any

import typer

from batchyard_client import Client
from batchyard_client.commands import options
from batchyard_client.commands.jobs import Namespace, complete_job, job_or_flow, state_of
from batchyard_client.commands.output import printable
from batchyard_client.flows import Flow

app = typer.Typer()

Names = Annotated[list[str] | None, typer.Argument(help="Names or ids.", autocompletion=complete_job)]
Queue = Annotated[str | None, typer.Option("--queue", "-q", help="All jobs of this queue.")]
Phases = Annotated[list[str] | None, typer.Option("--phase", help="All jobs in this phase; may be repeated.")]
Owner = Annotated[str | None, typer.Option(help="All jobs of this user.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would happen, and change nothing.")]
_FOR_FLOWS = {"cancel": "abort", "suspend": "suspend", "resume": "resume"}  # a sweep is named as a job is
_UNFINISHED = ["Pending", "Running", "Restarting", "Aborting", "Aborted"]


def _add_plain_command(command: str, summary: str) -> None:
    @app.command(command, help=summary)
    def run(
        names: Names = None,
        namespace: Namespace = None,
        queue: Queue = None,
        phase: Phases = None,
        owner: Owner = None,
        selector: Annotated[
            str | None, typer.Option("--selector", "-l", help="All jobs with these labels.")
        ] = None,
        dry_run: DryRun = False,
    ) -> None:
        filters = {"namespace": namespace, "queue": queue, "phase": phase, "owner": owner}
        _send(command, {}, names, dry_run, selector=selector, **filters)


_add_plain_command(
    "cancel", "Stop jobs permanently. Containers get SIGTERM, and SIGKILL after their grace period."
)
_add_plain_command("suspend", "Stop jobs so that they can be resumed.")
_add_plain_command("resume", "Queue suspended jobs again. Pods that have succeeded do not run again.")
_add_plain_command("restart", "Stop every pod of jobs and queue them again, using no retry.")


@app.command()
def priority(
    priority_class: Annotated[str, typer.Option("--class", help="The new PriorityClass.")],
    names: Names = None,
    namespace: Namespace = None,
    queue: Queue = None,
    phase: Phases = None,
    owner: Owner = None,
    dry_run: DryRun = False,
) -> None:
    """Change the priority class of jobs."""
    arguments = {"priorityClassName": priority_class}
    _send("priority", arguments, names, dry_run, namespace=namespace, queue=queue, phase=phase, owner=owner)


@app.command()
def scale(
    replicas: Annotated[int, typer.Option(min=0)],
    names: Names = None,
    task: Annotated[str | None, typer.Option(help="The task to scale, if a job has several.")] = None,
    namespace: Namespace = None,
    queue: Queue = None,
    phase: Phases = None,
    owner: Owner = None,
    dry_run: DryRun = False,
) -> None:
    """Change the replicas of a task, down to its minimum."""
    arguments = {"replicas": replicas, "task": task}
    _send("scale", arguments, names, dry_run, namespace=namespace, queue=queue, phase=phase, owner=owner)


@app.command()
def edit(
    names: Names = None,
    gpus: options.NewGpus = None,
    cpu: options.NewCpu = None,
    memory: options.NewMemory = None,
    time_limit: options.NewTimeLimit = None,
    gpu_model: options.NewGpuModels = None,
    task: options.ResizedTask = None,
    container: Annotated[str | None, typer.Option(help="The container to resize, if not the first.")] = None,
    to_queue: Annotated[str | None, typer.Option(help="The new queue.")] = None,
    namespace: Namespace = None,
    queue: Annotated[
        str | None,
        typer.Option("--queue", "-q", help="With names, the new queue. Without, all jobs of this queue."),
    ] = None,
    phase: Phases = None,
    owner: Owner = None,
    dry_run: DryRun = False,
) -> None:
    """Change the resources, time limit or queue of jobs that wait or are suspended."""
    if names and not to_queue:
        to_queue, queue = queue, None
    sizes = {"gpus": gpus, "cpu": cpu, "memory": memory, "task": task, "container": container}
    arguments = sizes | {
        "queue": to_queue,
        "timeLimit": time_limit,
        "gpuModels": options.models_in(gpu_model),
    }
    phase = phase or (None if names else ["Pending", "Aborted"])
    _send("edit", arguments, names, dry_run, namespace=namespace, queue=queue, phase=phase, owner=owner)


@app.command()
def clone(
    names: Names = None,
    name: Annotated[
        str | None, typer.Option("--name", help="The new name. By default the old one, numbered if in use.")
    ] = None,
    to_queue: Annotated[str | None, typer.Option(help="The new queue. By default the old one.")] = None,
    namespace: Namespace = None,
    queue: Queue = None,
    phase: Phases = None,
    owner: Owner = None,
    dry_run: DryRun = False,
) -> None:
    """Submit jobs again, as new ones."""
    arguments = {"name": name, "queue": to_queue}
    _send("clone", arguments, names, dry_run, namespace=namespace, queue=queue, phase=phase, owner=owner)


def _send(
    command: str, arguments: dict[str, Any], names: list[str] | None, dry_run: bool, **filters: Any
) -> None:
    client = Client()
    if names and command in _FOR_FLOWS and len(names) == 1 and not dry_run:
        found = job_or_flow(client, names[0], filters["namespace"])
        if isinstance(found, Flow):
            print(state_of(getattr(client.flows, _FOR_FLOWS[command])(found)))
            return
        names = [found.id]
    if names:
        filters["id"] = [client.jobs.id_of(name, filters["namespace"]) for name in names]
    elif not any(filters.values()):
        raise typer.BadParameter(
            "name some jobs, or choose them with --queue, --phase, --owner or --namespace"
        )
    elif command != "clone":
        filters["phase"] = filters["phase"] or _UNFINISHED
    results = client.jobs.bulk(command, arguments, dry_run=dry_run, **filters)
    for each in results:
        if each.error:
            print(f"error: {printable(each.error)}", file=sys.stderr)
        elif dry_run or len(results) > 1:
            print(f"job {each.name} {'would be' if dry_run else 'is'} {each.phase}")
        else:
            print(state_of(client.jobs.get(each.id)))
    if not results:
        print("no job matches")
    raise typer.Exit(any(each.error for each in results))
