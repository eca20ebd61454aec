import atexit
import gc
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from batchyard.cli import (
    accounts,
    commands,
    describe,
    doctor,
    flows,
    get,
    jobs,
    manifests,
    run,
    server,
    simulate,
)
from batchyard.cli.output import print_error
from batchyard.core.environment import SettingError
from batchyard.core.errors import ApiError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for module in (server, doctor, manifests, run, get, describe, jobs, commands, flows, accounts, simulate):
    app.add_typer(module.app)


def _print_version(asked: bool) -> None:
    if asked:
        print(version("batchyard"))
        raise typer.Exit


@app.callback()
def batchyard(
    _: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Gang jobs and fair queues for shared GPU clusters.

    Client commands talk to BATCHYARD_URL with BATCHYARD_TOKEN, or else to `batchyard up` on this machine.
    """


def main() -> None:
    atexit.register(gc.freeze)  # or the interpreter spends a while collecting what is about to vanish
    try:
        app(prog_name="batchyard")
    except (ApiError, SettingError) as error:
        print_error(error)
        sys.exit(1)
