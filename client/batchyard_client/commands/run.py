import secrets
import sys
from typing import Annotated, Any

import typer

from batchyard_client import Client
from batchyard_client.commands.jobs import print_logs, state_of
from batchyard_client.commands.output import Format, print_data, warn, warn_unless_scheduling
from batchyard_client.shorthand import literal, without_blanks

app = typer.Typer()


@app.command()
def run(
    image: Annotated[str, typer.Option(help="The container's image.")],
    command: Annotated[
        list[str] | None, typer.Argument(help="The command, after --. By default, the image's.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="By default, run- and some random letters.")] = None,
    gpus: Annotated[int, typer.Option(min=0, help="GPUs per pod.")] = 0,
    cpu: Annotated[str | None, typer.Option(help="CPUs per pod, such as 4 or 500m.")] = None,
    memory: Annotated[str | None, typer.Option(help="Memory per pod, such as 16Gi.")] = None,
    replicas: Annotated[int, typer.Option(min=1, help="The number of pods, which start together.")] = 1,
    queue: Annotated[str | None, typer.Option("--queue", "-q")] = None,
    namespace: Annotated[str | None, typer.Option("--namespace", "-n")] = None,
    priority_class: str | None = None,
    env: Annotated[list[str] | None, typer.Option("--env", "-e", help="NAME=VALUE; may be repeated.")] = None,
    retries: Annotated[int, typer.Option(min=0, help="How many times to restart if a pod fails.")] = 0,
    time_limit: Annotated[int | None, typer.Option(min=1, help="In seconds.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Print the job's logs, and exit as `wait` does.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the manifest and submit nothing.")
    ] = False,
) -> None:
    """Submit a job without writing a manifest."""
    if malformed := [each for each in env or () if "=" not in each]:
        raise typer.BadParameter(f"{malformed[0]} is not NAME=VALUE", param_hint="--env")
    container = {
        "name": "main",
        "image": image,
        "command": [literal(each) for each in command or ()],
        "env": [
            {"name": key, "value": literal(value)}
            for key, _, value in (each.partition("=") for each in env or ())
        ],
        "resources": {"limits": {"cpu": cpu, "memory": memory, "nvidia.com/gpu": gpus or None}},
    }
    spec: dict[str, Any] = {
        "queue": queue,
        "priorityClassName": priority_class,
        "activeDeadlineSeconds": time_limit,
        "plugins": {"env": []} if replicas > 1 else None,
        "policies": [{"event": "PodFailed", "action": "RestartJob", "maxRetry": retries}]
        if retries
        else None,
        "tasks": [
            {"name": "worker", "replicas": replicas, "template": {"spec": {"containers": [container]}}}
        ],
    }
    metadata = {"name": name or f"run-{secrets.token_hex(3)}", "namespace": namespace}
    manifest = without_blanks(
        {"apiVersion": "batchyard.io/v1", "kind": "Job", "metadata": metadata, "spec": spec}
    )
    if dry_run:
        print_data(manifest, Format.YAML)
        return
    client = Client()
    job = client.jobs.submit(manifest)
    for warning in job.warnings:
        warn(warning)
    print(f"job/{job.name} created", file=sys.stderr if follow else sys.stdout, flush=True)
    warn_unless_scheduling(client)
    if follow:
        print_logs(client, job, follow=True)
        job = client.jobs.wait(job)
        print(state_of(job), file=sys.stderr)
        raise typer.Exit(not job.succeeded)
