"""Commands that run the scheduler on something other than the live cluster."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.live import Live

from batchyard_client.commands.options import seconds_in
from batchyard_client.commands.output import (
    Format,
    FormatOption,
    amounts,
    duration,
    print_data,
    print_table,
    printable,
    warn,
)

app = typer.Typer()

_LONGEST_SECONDS = 10**10

ConfigOption = Annotated[str | None, typer.Option("--config", help="The scheduler's configuration file.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Trace each decision.")]
_JOBS_SHOWN = 50


@app.command()
def simulate(
    file: Annotated[
        str, typer.Argument(help="Nodes, queues, classes, reservations and jobs, or a snapshot.")
    ],
    until: Annotated[
        float | None,
        typer.Option(parser=seconds_in, metavar="DURATION", help="Stop after so long, such as 12h."),
    ] = None,
    output: FormatOption = Format.TABLE,
    config: ConfigOption = None,
    verbose: Verbose = False,
) -> None:
    """Run the real scheduler on virtual time, without a server."""
    from batchyard.core.garbage_collection import collect_rarely
    from batchyard.insights.scenarios import load_scenario
    from batchyard_scheduler.simulation.report import report

    if until is not None and until > _LONGEST_SECONDS:
        raise typer.BadParameter(f"must be at most {_LONGEST_SECONDS:,} seconds", param_hint="--until")
    _trace(verbose)
    collect_rarely()
    simulation, warnings = load_scenario(file, config)
    with _showing_progress(lambda: simulation.now - simulation.began_at, is_wanted=not verbose):
        simulation.run(None if until is None else simulation.now + until)
    result = report(simulation)
    for warning in (*warnings, *result["warnings"]):
        warn(warning)
    if output is Format.TABLE:
        _print_report(result)
    else:
        print_data(result, output)


@app.command()
def replay(file: str, config: ConfigOption = None, verbose: Verbose = False) -> None:
    """Run a snapshot's cycle again. Exits 1 if the decisions or the reasons differ from the recorded ones."""
    from batchyard.insights.scenarios import load_recording
    from batchyard_scheduler.simulation import recording

    _trace(verbose)
    recorded = load_recording(file, config)
    names, outcome = {job.id: job.name for job in recorded.jobs}, recording.replay(recorded)
    for decision in outcome.decisions:
        for eviction in decision.evictions:
            print(printable(f"job {names[eviction.job]} loses {len(eviction.pods)} pods: {eviction.message}"))
        if decision.placements:
            nodes = ", ".join(each.node for each in decision.placements)
            print(printable(f"job {names[decision.job]} starts on {nodes}"))
    for job, reason in outcome.reasons.items():
        print(printable(f"job {names[job]} waits: {reason}"))
    is_same = outcome == recorded.outcome
    result = "as recorded" if is_same else "NOT as recorded"
    print(f"{len(outcome.decisions)} decisions and {len(outcome.reasons)} reasons: {result}")
    raise typer.Exit(not is_same)


@contextmanager
def _showing_progress(seconds: Callable[[], float], is_wanted: bool) -> Iterator[None]:
    console = Console(stderr=True, quiet=not is_wanted)
    with (
        Live(console=console, transient=True, get_renderable=lambda: f"simulated {seconds():,.0f} s")
        if console.is_terminal
        else nullcontext()
    ):
        yield


def _trace(verbose: bool) -> None:
    if verbose:
        import logging

        logging.basicConfig(format="%(message)s")
        logging.getLogger("batchyard_scheduler").setLevel(logging.DEBUG)


def _print_report(result: dict[str, Any]) -> None:
    def seconds(value: float | None) -> str:
        return "-" if value is None else f"{round(value, 3):.12g}s"

    jobs = list(result["jobs"].items())
    print(f"After {seconds(result['time'])}:\n")
    if any((gpus := result["gpuTime"]).values()):
        print(
            f"Of all GPU time, {gpus['useful']:.0%} was useful, {gpus['lost']:.0%} was lost to evictions, "
            f"and {gpus['idle']:.0%} was idle while jobs waited.\n"
        )
    print_table(
        ("JOB", "QUEUE", "PHASE", "STARTED AT", "PODS", "EVICTIONS", "REASON"),
        (
            (
                name,
                job["queue"],
                job["phase"],
                seconds(job["startedAt"]),
                len(job["nodes"]),
                job["evictions"],
                job["reason"],
            )
            for name, job in jobs[:_JOBS_SHOWN]
        ),
    )
    print(f"and {len(jobs) - _JOBS_SHOWN} more; -o json lists all\n" if len(jobs) > _JOBS_SHOWN else "")
    print_table(
        ("QUEUE", "STARTED", "MEAN WAIT", "LONGEST", "EVICTIONS", "UTILISATION", "USED", "FAIR SHARE"),
        (
            (
                name,
                f"{queue['started']}/{queue['jobs']}",
                *("-" if queue[key] is None else duration(queue[key]) for key in ("meanWait", "longestWait")),
                queue["evictions"],
                amounts({resource: f"{part:.0%}" for resource, part in queue["utilisation"].items()}),
                amounts(queue["used"]),
                amounts(queue["fairShare"]),
            )
            for name, queue in result["queues"].items()
        ),
    )
