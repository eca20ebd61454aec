"""`batchyard run`. `job_builder` makes the manifest, and this module reads the options and submits it."""

import sys
from contextlib import nullcontext, suppress
from enum import StrEnum
from typing import Annotated

import typer

from batchyard_client import Client
from batchyard_client.commands.jobs import complete_job, print_logs, state_of
from batchyard_client.commands.options import names_in, pairs_in, seconds_in
from batchyard_client.commands.output import Format, print_data, warn, warn_unless_scheduling
from batchyard_client.errors import ApiError
from batchyard_client.job_builder import Framework, job_manifest
from batchyard_client.servers import Server, find_server

app = typer.Typer()


class Mail(StrEnum):
    END = "end"
    FAILURE = "failure"


def _awaited(ending: str) -> object:
    text = f"Start once this job, sweep or flow has {ending}; may be repeated."
    return typer.Option(metavar="NAME", help=text, autocompletion=complete_job)


@app.command()
def run(
    image: Annotated[str | None, typer.Option(help="The container's image, unless a default is set.")] = None,
    command: Annotated[
        list[str] | None, typer.Argument(help="The command, after --. By default, the image's.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="By default, run- and some random letters.")] = None,
    queue: Annotated[str | None, typer.Option("--queue", "-q", help="The queue whose quota it uses.")] = None,
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", help="Where its pods run.")] = None,
    priority_class: Annotated[str | None, typer.Option(help="By default, the default class.")] = None,
    label: Annotated[
        list[str] | None,
        typer.Option("--label", "-l", metavar="KEY=VALUE", help="A label to find it by; may be repeated."),
    ] = None,
    replicas: Annotated[int, typer.Option(min=1, help="The number of pods, which start together.")] = 1,
    gpus: Annotated[int, typer.Option(min=0, help="GPUs per pod.")] = 0,
    gpu_model: Annotated[
        list[str] | None,
        typer.Option(metavar="MODELS", help="Any one of these for all its pods, such as A100,H100."),
    ] = None,
    cpu: Annotated[str | None, typer.Option(help="CPUs per pod, such as 4 or 500m.")] = None,
    memory: Annotated[str | None, typer.Option(help="Memory per pod, such as 16Gi.")] = None,
    framework: Annotated[
        Framework | None,
        typer.Option(
            case_sensitive=False, help="Connect the pods as this framework needs, and restart them together."
        ),
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option("--env", "-e", metavar="NAME=VALUE", help="A variable; may be repeated."),
    ] = None,
    volume: Annotated[
        list[str] | None,
        typer.Option(metavar="CLAIM:PATH", help="Mount a PersistentVolumeClaim; may be repeated."),
    ] = None,
    secret: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Give it the variables of your secret; may be repeated."),
    ] = None,
    mail: Annotated[Mail | None, typer.Option(help="Mail you on any end, or only on a failure.")] = None,
    retries: Annotated[int, typer.Option(min=0, help="How many times to restart if a pod fails.")] = 0,
    time_limit: Annotated[
        float | None,
        typer.Option(parser=seconds_in, metavar="DURATION", help="For each run, such as 90s, 4h or 1d12h."),
    ] = None,
    after: Annotated[list[str] | None, _awaited("succeeded")] = None,
    after_failure: Annotated[list[str] | None, _awaited("failed or been cancelled")] = None,
    after_any: Annotated[list[str] | None, _awaited("ended in any way")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Print the job's logs, and exit as `wait` does.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the manifest and submit nothing.")
    ] = False,
) -> None:
    """Submit a job without writing a manifest."""
    server = Server("", "")
    with suppress(ApiError) if dry_run else nullcontext():  # a dry run needs no server
        server = find_server()
    if not (image := image or server.image):
        raise typer.BadParameter(
            "give one, or set a default with `batchyard server set`", param_hint="--image"
        )
    manifest = job_manifest(
        image,
        command or (),
        name=name,
        queue=queue or server.queue,
        namespace=namespace,
        priority_class=priority_class,
        labels=dict(pairs_in(label, "--label", "KEY=VALUE")),
        replicas=replicas,
        gpus=gpus,
        gpu_models=names_in(gpu_model, "--gpu-model"),
        cpu=cpu,
        memory=memory,
        framework=framework,
        env=dict(pairs_in(env, "--env", "NAME=VALUE")),
        volumes=pairs_in(volume, "--volume", "CLAIM:PATH", ":"),
        secrets=names_in(secret, "--secret"),
        mail=mail and mail.value,
        retries=retries,
        time_limit=time_limit,
        after=names_in(after, "--after"),
        after_failure=names_in(after_failure, "--after-failure"),
        after_any=names_in(after_any, "--after-any"),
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
