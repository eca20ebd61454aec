"""Commands that ask the leading scheduler."""

import sys
from typing import Annotated, Any

import typer

from batchyard_client import Client
from batchyard_client.commands.output import (
    Format,
    FormatOption,
    amounts,
    duration,
    print_data,
    print_table,
    warn,
)
from batchyard_client.manifest_files import file_content

app = typer.Typer()


@app.command()
def snapshot() -> None:
    """Print what the scheduler sees and decides, as JSON for `replay` and `simulate`. For site admins."""
    sys.stdout.buffer.writelines(Client().snapshot())


@app.command()
def clear_node(name: str) -> None:
    """Let jobs onto a node again that is avoided because they kept failing there. For site admins."""
    print(f"{name} cleared" if Client().nodes.clear(name) else f"{name} was not avoided")


@app.command()
def preview(
    file: Annotated[str, typer.Option("--file", "-f", help="Queues or reservations.")],
    output: FormatOption = Format.TABLE,
) -> None:
    """Show what applying these manifests would start and evict, without saving them."""
    content, source = file_content(file)
    answer = Client().queues.preview(content, source=source)
    if output is not Format.TABLE:
        print_data(answer.raw, output)
        return
    for warning in answer.warnings:
        warn(warning)
    shares = answer.fair_shares.items()
    print_table(
        ("QUEUE", "FAIR SHARE NOW", "AFTER"), ((name, *map(amounts, each.values())) for name, each in shares)
    )
    rows = [
        (verb + _when(each), each["name"], each["queue"], each["pods"], each.get("message"))
        for verb, effects in (("start", answer.start), ("evict", answer.evict))
        for each in effects
    ]
    print()
    if rows:
        print_table(("WOULD", "JOB", "QUEUE", "PODS", "WHY"), rows)
    if any((hidden := answer.hidden).values()):
        print(f"Of jobs that you may not view, it would start {hidden['start']} and evict {hidden['evict']}.")
    elif not rows:
        print("It would start nothing and evict nothing.")


def _when(effect: Any) -> str:
    return f" in {duration(seconds)}" if (seconds := effect.get("afterSeconds")) else ""
