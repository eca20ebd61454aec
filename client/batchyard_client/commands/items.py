"""The table of a sweep's items, and the retry of those that failed."""

import json
import sys
from collections.abc import Sequence
from enum import StrEnum
from itertools import islice
from typing import Annotated, Any

import typer

from batchyard_client import Client
from batchyard_client.commands import options
from batchyard_client.commands.jobs import Namespace, state_of
from batchyard_client.commands.options import names_in
from batchyard_client.commands.output import Format, duration, print_data, print_table, warn
from batchyard_client.flows import ItemRow

app = typer.Typer()

Name = Annotated[str, typer.Argument(help="The name or id of a sweep or a flow.")]

_FIRST_ROWS = 200
_MOST_COLUMNS = 20
_WIDEST_CELL = 60


class TableFormat(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"
    YAML = "yaml"


@app.command()
def items(
    name: Name,
    namespace: Namespace = None,
    step: Annotated[str | None, typer.Option(help="Which step, if several fan out.")] = None,
    phase: Annotated[list[str] | None, typer.Option(help="Only in this phase; may be repeated.")] = None,
    sort: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="Such as loss, or -loss for the highest first. By default, index."
        ),
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=0, help=f"The most rows; 0 for all. In a table, {_FIRST_ROWS} by default."),
    ] = None,
    output: Annotated[
        TableFormat, typer.Option("--output", "-o", help="The output format.")
    ] = TableFormat.TABLE,
) -> None:
    """List the items of a sweep, with their parameters, phases and outputs."""
    flows = Client().flows
    key, phases = flows.id_of(name, namespace), [each.capitalize() for each in names_in(phase, "--phase")]
    if output is TableFormat.CSV:
        if limit:
            raise typer.BadParameter("CSV has all the rows that match", param_hint="--limit")
        sys.stdout.buffer.writelines(flows.items_csv(key, step=step, phase=phases, sort=sort))
        return
    most = _FIRST_ROWS if limit is None and output is TableFormat.TABLE else limit
    found = flows.items(key, step=step, phase=phases, sort=sort)
    rows = list(islice(found, most or None))
    if output is TableFormat.TABLE:
        print_items(rows)
    else:
        print_data([each.raw for each in rows], Format(output))
    if limit is None and next(found, None):
        warn(f"there are more than these {most}; --limit 0 lists all")


@app.command()
def retry(
    name: Name,
    namespace: Namespace = None,
    gpus: options.NewGpus = None,
    cpu: options.NewCpu = None,
    memory: options.NewMemory = None,
    time_limit: options.NewTimeLimit = None,
    gpu_model: options.NewGpuModels = None,
    task: options.ResizedTask = None,
) -> None:
    """Run a sweep's failed items again, or a flow's steps that did not complete and those after them."""
    flows = Client().flows
    flow = flows.retry(
        flows.id_of(name, namespace),
        gpus=gpus,
        cpu=cpu,
        memory=memory,
        time_limit=time_limit,
        gpu_models=options.models_in(gpu_model),
        task=task,
    )
    print(state_of(flow))


def print_items(rows: Sequence[ItemRow]) -> None:
    """Parameters and outputs keep their names' case, since `--sort` takes them."""
    parameters = list(dict.fromkeys(key for row in rows for key in row.parameters))
    outputs = list(dict.fromkeys(key for row in rows for key in row.outputs))
    if len(parameters) > _MOST_COLUMNS or len(outputs) > _MOST_COLUMNS:
        warn("some columns are left out; -o csv has more")
    del parameters[_MOST_COLUMNS:], outputs[_MOST_COLUMNS:]
    headings = [_cell(key) for key in parameters]
    headings += [_cell(f"outputs.{key}" if key in parameters else key) for key in outputs]
    cells = (
        [
            row.index,
            row.phase,
            *(_cell(row.parameters.get(key)) for key in parameters),
            *(_cell(row.outputs.get(key)) for key in outputs),
            "" if row.seconds is None else duration(row.seconds),
            row.jobs[-1].name if row.jobs else "",
            row.message,
        ]
        for row in rows
    )
    print_table(["INDEX", "PHASE", *headings, "TOOK", "JOB", "DETAIL"], cells)


def _cell(value: Any) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= _WIDEST_CELL else f"{text[: _WIDEST_CELL - 3]}..."
