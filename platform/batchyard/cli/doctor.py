import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from batchyard.cli.startup import set_up_django
from batchyard.core.environment import SettingError
from batchyard.core.errors import ApiError
from batchyard.doctor.findings import Finding, Level
from batchyard_client.commands.output import printable

app = typer.Typer()


@app.command()
def doctor(
    state: Annotated[Path | None, typer.Option(help="The same value as for `batchyard up`.")] = None,
    kubeconfig: Annotated[Path | None, typer.Option(help="The same value as for `batchyard up`.")] = None,
) -> None:
    """Check the installation that the environment describes, and say how to fix its problems."""
    if state:
        os.environ["BATCHYARD_STATE"] = str(state.expanduser().absolute())
    if kubeconfig:
        os.environ |= {"BATCHYARD_CLUSTER": "kubernetes", "BATCHYARD_KUBECONFIG": str(kubeconfig.absolute())}
    has_fault = False
    for level, subject, message, remedy in _findings():
        has_fault |= level is Level.FAULT
        print(f"{level:<8} {subject:<12} {printable(message)}", flush=True)
        if remedy:
            print(f"{'':<21} {printable(remedy)}", flush=True)
    raise typer.Exit(int(has_fault))


def _findings() -> Iterator[Finding]:
    try:
        set_up_django()
    except (ApiError, SettingError) as error:
        yield Finding(Level.FAULT, "settings", str(error), "Fix that first: the other checks need them.")
        return
    from batchyard.doctor.examination import examine

    yield from examine()
