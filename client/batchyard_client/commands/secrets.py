"""A user's own secrets."""

import io
import os
import sys
from typing import Annotated

import typer
from dotenv.parser import parse_stream

from batchyard_client.client import Client
from batchyard_client.commands.output import Format, FormatOption, age, print_data, print_table, warn
from batchyard_client.errors import Invalid, Problem
from batchyard_client.manifest_files import file_content

app = typer.Typer()
secret_app = typer.Typer(no_args_is_help=True, help="Keep secrets that only your own jobs can use.")
app.add_typer(secret_app, name="secret")


@secret_app.command("set")
def set_secret(
    name: str,
    variables: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[VARIABLE[=VALUE]]...",
            help="A value that is left out comes from your environment, a prompt or standard input.",
        ),
    ] = None,
    env_file: Annotated[
        str | None, typer.Option(metavar="FILE", help="Lines of NAME=value; - for input.")
    ] = None,
) -> None:
    """Create a secret, or replace all its variables. `run --secret NAME` gives them to a job."""
    client, values = Client(), {} if env_file is None else _read_env_file(env_file)
    for key, has_value, value in (each.partition("=") for each in variables or ()):
        values[key] = value if has_value else os.environ.get(key) or _ask(key)
    if not values:
        raise typer.BadParameter(f"name its variables, as in `batchyard secret set {name} API_KEY`")
    secret = client.secrets.set(name, values)
    for warning in secret.warnings:
        warn(warning)
    print(f"secret {secret.name} has {', '.join(secret.variables)}")


@secret_app.command("list")
def list_secrets(output: FormatOption = Format.TABLE) -> None:
    """List your secrets, without their values."""
    found = list(Client().secrets.list())
    if output is Format.TABLE:
        rows = ((each.name, ", ".join(each.variables), f"{age(each.updated_at)} ago") for each in found)
        print_table(("NAME", "VARIABLES", "SET"), rows)
    else:
        print_data([each.raw for each in found], output)


@secret_app.command()
def delete(name: str) -> None:
    """Delete a secret. Jobs that name it start no more pods until it is set again."""
    Client().secrets.delete(name)
    print(f"secret {name} deleted")


def _ask(key: str) -> str:
    if sys.stdin.isatty():
        return str(typer.prompt(key, hide_input=True))
    return sys.stdin.read().removesuffix("\n").removesuffix("\r")


def _read_env_file(path: str) -> dict[str, str]:
    """No error quotes a line, since it may hold a value."""
    content, source = file_content(path)
    try:
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise Invalid(Problem("is not UTF-8; save it in that encoding", source)) from None
    values = {}
    for entry in parse_stream(io.StringIO(text)):
        if entry.error or (entry.key and entry.value is None):
            raise Invalid(Problem("is not of the form NAME=value", source, entry.original.line))
        if entry.key:
            values[entry.key] = entry.value or ""
    return values
