"""Shows what jobs really use."""

from typing import Annotated

import typer

from batchyard_client.client import Client
from batchyard_client.commands.output import Format, FormatOption, duration, print_data, print_table, warn
from batchyard_client.jobs import Figures, Use

app = typer.Typer()


@app.command()
def top(
    name: Annotated[str | None, typer.Argument(help="One job, with its peaks. It may have ended.")] = None,
    queue: Annotated[str | None, typer.Option("--queue", "-q", help="With those below it.")] = None,
    idle: Annotated[
        bool, typer.Option("--idle", help="Only jobs whose GPUs have idled for ten minutes.")
    ] = False,
    output: FormatOption = Format.TABLE,
) -> None:
    """Show what running jobs really use, against what they asked for."""
    jobs = Client().jobs
    uses = [jobs.use(name)] if name else jobs.top(queue=queue, idle=idle)
    if output is not Format.TABLE:
        print_data(uses[0].raw if name else [each.raw for each in uses], output)
    elif name:
        print_table(("", *_HEADINGS), [("last", *_cells(uses[0].latest)), ("peak", *_cells(uses[0].peaks))])
    elif uses:
        rows = ((each.name, each.queue, each.owner, *_cells(each.latest), _idle(each)) for each in uses)
        print_table(("NAME", "QUEUE", "OWNER", *_HEADINGS, "IDLE"), rows)
    else:
        warn("no job's GPUs are known to be idle" if idle else "no running job has readings from Prometheus")


_HEADINGS = ("GPUS", "GPU MEMORY", "CPU", "MEMORY")


def _cells(use: Figures) -> list[str]:
    def cell(used: float | None, asked: float | None, unit: str = "") -> str:
        first, second = (
            None if each is None else f"{round(each / 2 ** (30 * bool(unit)), 2):g}" for each in (used, asked)
        )
        return "-" if first is None else f"{first}/{second}{unit}" if asked else first + unit

    return [
        cell(use.gpu, use.gpu_asked),
        cell(use.gpu_memory, None, "Gi"),
        cell(use.cpu, use.cpu_asked),
        cell(use.memory, use.memory_asked, "Gi"),
    ]


def _idle(use: Use) -> str:
    return duration((use.read_at - use.idle_since).total_seconds()) if use.idle_since else "-"
