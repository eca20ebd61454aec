"""The `batchyard` program. A command's module is imported only when it is needed, so that it starts fast."""

import atexit
import gc
import sys
from collections import UserDict
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from batchyard_client import __version__
from batchyard_client.commands.output import print_error
from batchyard_client.errors import ApiError

# Each module has a Typer named `app`, with these commands. `--help` lists them in this order.
_COMMANDS = {
    "login": ["login", "logout", "whoami", "server"],
    "run": ["run"],
    "manifests": ["apply", "diff"],
    "get": ["get", "delete"],
    "describe": ["describe"],
    "jobs": ["logs", "wait", "why"],
    "top": ["top"],
    "watch": ["watch"],
    "files": ["download"],
    "items": ["items", "retry"],
    "job_changes": ["cancel", "suspend", "resume", "restart", "priority", "scale", "edit", "clone"],
    "shell": ["exec", "port-forward", "cp"],
    "flows": ["submit", "flow", "cronjob"],
    "secrets": ["secret"],
    "accounts": ["user", "group", "role"],
    "scheduler": ["preview", "snapshot", "clear-node"],
}
SERVER_COMMANDS = ["up", "serve", "manage", "doctor", "validate", "crds", "simulate", "replay"]


class _LazyCommands(UserDict[str, Any]):
    """Holds the name of each command's module, and gives the command."""

    def __getitem__(self, name: str) -> Any:
        return _commands_of(self.data[name])[name]


@cache
def _commands_of(module: str) -> Mapping[str, Any]:
    parent = typer.Typer(pretty_exceptions_enable=False, rich_markup_mode=None)
    parent.add_typer(import_module(module).app)
    return typer.main.get_group(parent).commands


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


def _batchyard(
    _: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Gang jobs and fair queues for shared GPU clusters.

    Client commands talk to BATCHYARD_URL with BATCHYARD_TOKEN, or else to the server that you have logged in
    to, or else to `batchyard up` on this machine.
    """


def make_app(server_commands: Mapping[str, Sequence[str]]) -> typer.Typer:
    """`server_commands` names the modules that have `SERVER_COMMANDS`."""
    modules = {f"{__package__}.{module}": names for module, names in _COMMANDS.items()} | {**server_commands}

    class Group(TyperGroup):
        def __init__(self, **options: Any) -> None:
            super().__init__(**options)
            self.commands = _LazyCommands({name: module for module in modules for name in modules[module]})

        def list_commands(self, ctx: object) -> list[str]:
            return list(self.commands)

    return typer.Typer(
        cls=Group,
        callback=_batchyard,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def run_app(app: typer.Typer, *user_errors: type[Exception]) -> None:
    atexit.register(gc.freeze)  # or the interpreter spends a while collecting what is about to vanish
    expected: tuple[type[Exception], ...] = ApiError, *user_errors
    try:
        app(prog_name="batchyard")
    except expected as error:
        print_error(error)
        sys.exit(1)


def main() -> None:
    """The program of an installation that has only the client."""
    run_app(make_app({f"{__package__}.not_installed": SERVER_COMMANDS}))
