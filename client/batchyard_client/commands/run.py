"""`batchyard run`. `job_builder` makes the manifest, and this module reads the options and submits it."""

import sys
from contextlib import nullcontext, suppress
from enum import StrEnum
from typing import Annotated, Any

import typer

from batchyard_client import Client
from batchyard_client.code import digest_of
from batchyard_client.commands.files import send_code
from batchyard_client.commands.jobs import complete_job, print_flow_logs, print_logs, state_of
from batchyard_client.commands.options import names_in, pairs_in, seconds_in
from batchyard_client.commands.output import Format, print_data, warn, warn_unless_scheduling
from batchyard_client.errors import ApiError, Unavailable
from batchyard_client.job_builder import Framework, job_manifest
from batchyard_client.jobs import Job
from batchyard_client.servers import Server, find_server
from batchyard_client.sweep_builder import read_grid, sweep_manifest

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
    gpus: Annotated[float, typer.Option(min=0, max=10**6, help="GPUs per pod, or a share such as 0.5.")] = 0,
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
    code: Annotated[
        str | None, typer.Option(metavar="DIR", help="Send this folder, as every pod's working folder.")
    ] = None,
    artifact: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Keep this file or folder when a pod ends; may be repeated."),
    ] = None,
    array: Annotated[
        str | None,
        typer.Option(metavar="RANGES", help="Run it for each index, such as 0-199%20 for 20 at once."),
    ] = None,
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=A,B", help="Run it for each combination of values; may be repeated."),
    ] = None,
    parallelism: Annotated[
        int | None, typer.Option(min=1, help="The most items of an array or a grid that run at once.")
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
    """Submit a job, or a sweep of jobs, without writing a manifest."""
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
        artifacts=artifact or (),
        secrets=names_in(secret, "--secret"),
        mail=mail and mail.value,
        retries=retries,
        time_limit=time_limit,
        after=names_in(after, "--after"),
        after_failure=names_in(after_failure, "--after-failure"),
        after_any=names_in(after_any, "--after-any"),
    )
    points, is_sweep = read_grid(pairs_in(grid, "--grid", "NAME=A,B")), array is not None or bool(grid)
    if parallelism and not is_sweep:
        raise typer.BadParameter("needs --array or --grid", param_hint="--parallelism")
    if code is not None:
        manifest["spec"]["code"] = digest_of(code) if dry_run else send_code(Client(), code)
    if is_sweep:
        manifest = sweep_manifest(manifest, array=array, grid=points, parallelism=parallelism)
    if dry_run:
        print_data(manifest, Format.YAML)
    else:
        _submit(Client(), manifest, follow)


def _submit(client: Client, manifest: dict[str, Any], follow: bool) -> None:
    started = client.jobs.submit(manifest) if manifest["kind"] == "Job" else client.flows.submit(manifest)
    for warning in started.warnings:
        warn(warning)
    kind = "job" if isinstance(started, Job) else "sweep"
    print(f"{kind}/{started.name} created", file=sys.stderr if follow else sys.stdout, flush=True)
    warn_unless_scheduling(client)
    if not follow:
        return
    if isinstance(started, Job):
        _await_start(client, started)
        try:
            print_logs(client, started, follow=True)
        except Unavailable as error:
            warn(f"{error}; the job goes on, and `batchyard logs -f {started.name}` follows it again")
        started = client.jobs.wait(started)
    else:
        print_flow_logs(client, started, None, None, True, {})
        started = client.flows.wait(started)
    print(state_of(started), file=sys.stderr)
    raise typer.Exit(not started.succeeded)


def _await_start(client: Client, job: Job) -> None:
    """Says why the job waits, unless it is on its way to start at once."""
    shown = ""
    for each in client.jobs.states(job):
        if each.phase != "Pending" or each.pods.get("starting"):
            return
        if each.reason_code not in ("", "Queued", shown):
            shown = each.reason_code
            print(state_of(each), file=sys.stderr, flush=True)
