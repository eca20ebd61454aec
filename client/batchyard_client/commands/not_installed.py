"""Stands in for the server's commands where only the client is installed."""

import typer

from batchyard_client.commands.main import SERVER_COMMANDS
from batchyard_client.errors import Unavailable

app = typer.Typer()
_ANY_ARGUMENTS = {"ignore_unknown_options": True, "allow_extra_args": True}


def _refuse(context: typer.Context) -> None:
    raise Unavailable(
        f"`batchyard {context.info_name}` comes with the server, and only the client is installed here; "
        "to get it, run `pip install .` at the top of Batchyard's checkout"
    )


for name in SERVER_COMMANDS:
    app.command(name, hidden=True, add_help_option=False, context_settings=_ANY_ARGUMENTS)(_refuse)
