"""Commands that take manifests."""

import json
from difflib import unified_diff
from typing import Annotated, Any

import typer

from batchyard_client import Client
from batchyard_client.applying import Applied, ApplyResult
from batchyard_client.commands.files import send_code
from batchyard_client.commands.output import (
    print_error,
    warn,
    warn_unless_scheduling,
    yaml_for_terminal,
)
from batchyard_client.errors import ApiError

app = typer.Typer()

Files = Annotated[
    list[str], typer.Option("--file", "-f", help="YAML or JSON, a folder of them, or - for standard input.")
]
Recursive = Annotated[bool, typer.Option("--recursive", "-R", help="Read the folders within a folder too.")]
Prune = Annotated[
    bool, typer.Option("--prune", help="Delete what matches --selector and is not in the files.")
]
Selector = Annotated[
    str | None,
    typer.Option("--selector", "-l", help="The labels of what --prune covers, such as managed-by=git."),
]
_DIFFERS, _DIFF_FAILED = 1, 2  # the exit statuses of diff(1) and kubectl


@app.command()
def apply(
    files: Files,
    recursive: Recursive = False,
    prune: Prune = False,
    selector: Selector = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything and store nothing.")] = False,
    code: Annotated[
        str | None, typer.Option(metavar="DIR", help="Send this folder as the code of all that names none.")
    ] = None,
) -> None:
    """Submit jobs and flows, and create or change the other kinds: all or nothing."""
    _check_pruning(prune, selector)
    client = Client()
    sent = None if code is None else send_code(client, code)
    for each in _results(
        client.manifests.apply_files(*files, recursive=recursive, dry_run=dry_run, prune=selector, code=sent)
    ):
        print(f"{each.kind.lower()}/{each.name} {each.action}{' (dry run)' if dry_run else ''}")
    warn_unless_scheduling(client)


@app.command()
def diff(files: Files, recursive: Recursive = False, prune: Prune = False, selector: Selector = None) -> None:
    """Show what `apply` would change. Exits 0 if nothing, 1 if something, and 2 on an error."""
    _check_pruning(prune, selector)
    try:
        answer = Client().manifests.apply_files(
            *files, recursive=recursive, dry_run=True, diff=True, prune=selector
        )
    except ApiError as error:
        print_error(error)
        raise typer.Exit(_DIFF_FAILED) from None
    changed = [each for each in _results(answer) if each.action != "unchanged"]
    for each in changed:
        name = f"{each.kind.lower()}/{each.name}"
        lines = list(unified_diff(_lines(each.before), _lines(each.after), lineterm=""))
        print(f"--- {name}", f"+++ {name} ({each.action})", *lines[2:], sep="\n")
        if not lines:
            warn(f"{name} would keep its manifest, but its author or the templates that it uses would change")
    raise typer.Exit(_DIFFERS if changed else 0)


def _check_pruning(prune: bool, selector: str | None) -> None:
    if prune and not selector:
        raise typer.BadParameter("needs a label selector, such as -l managed-by=git", param_hint="--prune")
    if selector is not None and not prune:
        raise typer.BadParameter("only says what --prune covers; give both", param_hint="--selector")


def _results(answer: ApplyResult) -> list[Applied]:
    """Prints the warnings."""
    for warning in answer.warnings:
        warn(warning)
    return answer.results


def _lines(manifest: Any) -> list[str]:
    """Keys are sorted, since their order is no difference."""
    if manifest is None:
        return []
    return yaml_for_terminal(json.loads(json.dumps(manifest, sort_keys=True))).splitlines()
