"""Sending a folder as a job's code, and fetching its code and artifacts."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from batchyard_client.client import Client
from batchyard_client.commands.jobs import Name, Namespace, job_or_flow
from batchyard_client.commands.output import print_table, warn
from batchyard_client.downloading import Progress
from batchyard_client.errors import NotFound
from batchyard_client.flows import Flow
from batchyard_client.jobs import Job
from batchyard_client.wording import byte_size

app = typer.Typer()


@app.command()
def download(
    name: Name,
    path: Annotated[str | None, typer.Argument(help="Only this file or folder of the artifacts.")] = None,
    to: Annotated[Path | None, typer.Option(metavar="DIR", help="By default, a folder of its name.")] = None,
    namespace: Namespace = None,
    task: Annotated[str | None, typer.Option(help="Only this task's.")] = None,
    index: Annotated[int | None, typer.Option(min=0, help="Only this replica's.")] = None,
    attempt: Annotated[int | None, typer.Option(min=1, help="This attempt's, not the latest.")] = None,
    step: Annotated[str | None, typer.Option(help="Only this step's, of a flow.")] = None,
    item: Annotated[int | None, typer.Option(min=0, help="Only this item's, of a sweep.")] = None,
    lists: Annotated[bool, typer.Option("--list", help="List the files, and fetch nothing.")] = False,
    code: Annotated[bool, typer.Option("--code", help="Fetch the code that a job ran instead.")] = False,
) -> None:
    """Fetch the artifacts of a job, a sweep or a flow. Exits 1 if some could not be kept."""
    client = Client()
    found = job_or_flow(client, name, namespace)
    folder, choice = to or Path(found.name), {"task": task, "index": index, "attempt": attempt}
    jobs = list(_jobs_of(client, found, folder, step, item))
    if code:
        _download_code(client, jobs[0][0] if jobs else None, folder)
        return
    jobs = [(job, place) for job, place in jobs if "artifacts" in _spec(job) or job.id == found.id]
    pods, rows = [], []
    with showing_progress() as on_progress:
        for job, place in jobs:
            if lists:
                own = client.artifacts.latest(job, **choice)  # type: ignore[arg-type]
                entries = ((pod, each) for pod in own for each in client.artifacts.entries(job, pod))
                rows += [
                    (job.name, f"{pod.task}-{pod.index}", each.path, byte_size(each.size))
                    for pod, each in entries
                    if each.kind != "folder"
                    and f"{each.path}/".startswith(f"{path.strip('/')}/" if path else "")
                ]
            else:
                own = client.artifacts.download(job, place, path=path, on_progress=on_progress, **choice)  # type: ignore[arg-type]
            pods += [(job, each) for each in own]
    if not any(pod.state != "Running" for _, pod in pods):
        raise NotFound(
            f"{name} has no artifacts yet: they are kept when a pod ends; `batchyard cp` copies earlier"
        )
    problems = [(job, pod) for job, pod in pods if pod.problem or pod.state != "Collected"]
    for job, pod in problems:
        warn(f"pod {pod.task}-{pod.index} of job {job.name}: {pod.problem or 'it has not ended yet'}")
    if lists:
        print_table(("JOB", "POD", "PATH", "SIZE"), rows)
    elif path:
        print(f"{path} is in {folder}")
    else:
        files, size = sum(pod.files for _, pod in pods), sum(pod.size for _, pod in pods)
        print(f"{files:,} file{'s' * (files != 1)} of {byte_size(size)} in {folder}")
    # In a gang, often only the first pod writes results.
    raise typer.Exit(any(not pod.is_whole for _, pod in problems) or not any(pod.files for _, pod in pods))


def send_code(client: Client, folder: str) -> dict[str, Any]:
    with showing_progress() as on_progress:
        code = client.code.upload(folder, on_progress)
    sent = client.code.get(code["digest"])
    commit = (
        f", from commit {code['commit'][:10]}{' with changes' * ('dirty' in code)}"
        if "commit" in code
        else ""
    )
    print(
        f"code: {sent.files:,} file{'s' * (sent.files != 1)} of {byte_size(sent.size)}{commit}",
        file=sys.stderr,
    )
    return code


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """Draws a bar if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda stage, done, total: None
        return
    from rich import console, progress

    columns = "{task.description}", progress.BarColumn(), progress.DownloadColumn(binary_units=True)
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda stage, done, total: bar.update(
            task, description=stage, completed=done, total=total or None
        )


def _jobs_of(
    client: Client, found: Job | Flow, folder: Path, step: str | None, item: int | None
) -> Iterator[tuple[Job, Path]]:
    """The latest job of each chosen item, with a folder of its own where there can be several."""
    if isinstance(found, Job):
        if step or item is not None:
            raise typer.BadParameter(f"{found.name} is a job, so it has no steps or items")
        yield client.jobs.get(found), folder
        return
    for name, each in client.flows.chosen_steps(found, step, item).items():
        place = folder if step or item is not None or found.is_sweep else folder / name
        for row in client.flows.items(found, step=name, index=item, made=True):
            if row.jobs:
                yield (
                    client.jobs.get(row.jobs[-1].id),
                    place / str(row.index) if each.fans_out and item is None else place,
                )


def _download_code(client: Client, job: Job | None, folder: Path) -> None:
    if job is None or "code" not in _spec(job):
        raise NotFound("it has run no code that was sent with --code")
    with showing_progress() as on_progress:
        client.code.download(_spec(job)["code"]["digest"], folder, on_progress)
    print(f"the code of job {job.name} is in {folder}")


def _spec(job: Job) -> dict[str, Any]:
    return dict((job.manifest or {})["spec"])
