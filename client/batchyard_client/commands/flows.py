"""Commands on templates, flows and schedules."""

import json
from collections.abc import Iterator, Mapping
from typing import Annotated

import typer

from batchyard_client import Client
from batchyard_client.commands.jobs import Namespace, print_logs, state_of, state_printer
from batchyard_client.commands.output import age, duration, print_table, printable, warn
from batchyard_client.flows import Flow, Step

app = typer.Typer()
flow_app = typer.Typer(no_args_is_help=True, help="Manage a flow.")
cron_app = typer.Typer(no_args_is_help=True, help="Manage a schedule.")
app.add_typer(flow_app, name="flow")
app.add_typer(cron_app, name="cronjob")

Name = Annotated[str, typer.Argument(help="The name or id.")]
NewName = Annotated[str | None, typer.Option("--name", help="The name of the new job or flow.")]
Parameters = Annotated[list[str] | None, typer.Option("--param", "-p", help="NAME=VALUE; may be repeated.")]

_MARKS = {
    "Pending": "○", "Running": "◐", "Suspended": "‖", "Completed": "●", "Failed": "✗", "Aborted": "■",
    "Skipped": "-",
}  # fmt: skip
_DEEPEST_INDENT = 12


@app.command()
def submit(
    template: Name,
    param: Parameters = None,
    name: NewName = None,
    queue: Annotated[
        str | None, typer.Option("--queue", "-q", help="Overrides the template's queue.")
    ] = None,
    namespace: Namespace = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Print the logs until the run ends.")
    ] = False,
) -> None:
    """Submit a job from a template."""
    client, values = Client(), _values(param)
    job = client.templates.submit(client.templates.id_of(template, namespace), values, name=name, queue=queue)
    print(f"job/{job.name} created", flush=True)
    if follow:
        print_logs(client, job, follow=True)
        raise typer.Exit(not client.jobs.wait(job, on_change=state_printer()).succeeded)


def _add_flow_command(command: str, summary: str) -> None:
    @flow_app.command(command, help=summary)
    def run(flow: Name, namespace: Namespace = None) -> None:
        flows = Client().flows
        print(state_of(getattr(flows, command)(flows.id_of(flow, namespace))))


_add_flow_command("suspend", "Start no more of a flow's jobs. Running jobs continue.")
_add_flow_command("resume", "Resume a suspended flow.")
_add_flow_command(
    "abort", "Stop a flow's steps and run the `always` ones. If it is being aborted already, stop those too."
)
_add_flow_command("retry", "Run the steps that did not complete, and those that depend on them.")


@flow_app.command()
def clone(flow: Name, param: Parameters = None, name: NewName = None, namespace: Namespace = None) -> None:
    """Start a copy of a flow, with other parameters if they are given."""
    flows, values = Client().flows, _values(param)
    started = flows.clone(flows.id_of(flow, namespace), name=name, parameters=values)
    print(f"jobflow/{started.name} created")


@cron_app.command()
def suspend(cronjob: Name, namespace: Namespace = None) -> None:
    """Suspend a schedule, so that it starts no more runs."""
    cronjobs = Client().cronjobs
    print(f"cronjob {cronjobs.suspend(cronjobs.id_of(cronjob, namespace)).name} is suspended")


@cron_app.command()
def resume(cronjob: Name, namespace: Namespace = None) -> None:
    """Resume a schedule. The latest missed run starts if its deadline allows."""
    cronjobs = Client().cronjobs
    print(f"cronjob {cronjobs.resume(cronjobs.id_of(cronjob, namespace)).name} is resumed")


@cron_app.command()
def trigger(cronjob: Name, namespace: Namespace = None) -> None:
    """Start a run now."""
    cronjobs = Client().cronjobs
    started = cronjobs.trigger(cronjobs.id_of(cronjob, namespace))
    print(f"{started.kind.lower()}/{started.name} created")


def delete_template(client: Client, name: str, namespace: str | None) -> None:
    client.templates.delete(template := client.templates.get(name, namespace))
    names, others = (used.cronjobs, used.others) if (used := template.used_by) else ([], 0)
    if users := ", ".join(names + [f"{others} that you may not view"] * bool(others)):
        warn(f"these cronjobs cannot run without a template named {template.name}: {users}")


def flow_row(flow: Flow) -> tuple[str, ...]:
    return (
        flow.name,
        flow.phase,
        _in_words(flow.item_counts or flow.step_counts),
        age(flow.created_at),
        flow.message,
    )


def draw_flow(flow: Flow) -> None:
    print(f"{state_of(flow)}\nSubmitted {age(flow.created_at)} ago by {flow.owner} ({flow.id})")
    for each in flow.manifest["spec"]["parameters"] if flow.manifest else ():
        print(printable(f"  {each['name']} = {json.dumps(each['default'])[:200]}"))
    print()
    print_table(("STEP", "PHASE", "AFTER", "TOOK", "JOB", "DETAIL"), _step_rows(flow.steps))


def _step_rows(steps: dict[str, Step]) -> Iterator[tuple[object, ...]]:
    depths: dict[str, int] = {}
    for name, step in steps.items():
        depth = depths[name] = max((depths[each] + 1 for each in step.depends_on), default=0)
        branch = "\u00a0" * 2 * (min(depth, _DEEPEST_INDENT) - 1) + "└─" if depth else ""
        after = ", ".join(step.depends_on) + ("" if step.when == "success" else f" ({step.when})")
        outputs = ", ".join(f"{key}={json.dumps(value)[:60]}" for key, value in step.outputs.items())
        yield (
            f"{branch}{_MARKS[step.phase]}\u00a0{name}",
            step.phase,
            after.strip(),
            _took(step),
            _jobs_of(step),
            step.message or outputs,
        )


def _jobs_of(step: Step) -> str:
    if step.fans_out and any(step.item_counts.values()):
        return _in_words(step.item_counts)
    if names := [each.name for item in step.items for each in item.jobs]:
        return names[-1]
    earlier = [each.name for each in step.earlier_jobs]
    return f"{earlier[0] if len(earlier) == 1 else len(earlier)} before the retry" if earlier else ""


def _in_words(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts[phase]} {phase.lower()}" for phase in _MARKS if counts.get(phase))


def _took(step: Step) -> str:
    if not (step.started_at and step.finished_at):
        return age(step.started_at) if step.started_at else ""
    return duration((step.finished_at - step.started_at).total_seconds())


def _values(given: list[str] | None) -> dict[str, str]:
    if malformed := [each for each in given or () if "=" not in each]:
        raise typer.BadParameter(f"{malformed[0]} is not NAME=VALUE", param_hint="--param")
    return {key: value for key, _, value in (each.partition("=") for each in given or ())}
