"""Commands that run the server."""

import os
import signal
import sys
import threading
from pathlib import Path
from typing import Annotated

import typer

from batchyard.cli.startup import Part, run_django_command, set_up_django
from batchyard.core.process_log import log_what_python_would_print

app = typer.Typer()
DEFAULT_PORT = 8470


@app.command()
def up(
    state: Annotated[
        Path | None, typer.Option(help="Where data is kept. [default: ~/.local/state/batchyard]")
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1; 0 picks a free one.")
    ] = DEFAULT_PORT,
    nodes: Annotated[
        str | None, typer.Option(help="Node manifests for virtual nodes on this machine.")
    ] = None,
    kubeconfig: Annotated[
        Path | None, typer.Option(help="Run pods on this cluster, not on this machine.")
    ] = None,
    config: Annotated[Path | None, typer.Option(help="The configuration file.")] = None,
    demo: Annotated[
        bool, typer.Option("--demo", help="Start with virtual GPU nodes, example teams and jobs.")
    ] = False,
) -> None:
    """Run all of Batchyard in the foreground, until Ctrl-C."""
    from batchyard.cli.up import run_everything

    if kubeconfig and (nodes or demo):
        raise typer.BadParameter("--nodes and --demo are for the local back end", param_hint="--kubeconfig")
    if state:
        os.environ["BATCHYARD_STATE"] = str(state.expanduser().absolute())
    if config:
        os.environ["BATCHYARD_CONFIG"] = str(config.absolute())
    if kubeconfig:
        os.environ |= {"BATCHYARD_CLUSTER": "kubernetes", "BATCHYARD_KUBECONFIG": str(kubeconfig.absolute())}
    elif nodes or demo:
        os.environ["BATCHYARD_CLUSTER"] = "local"
    run_everything(port, nodes, demo)


@app.command()
def serve(
    part: Part,
    bind: Annotated[str, typer.Option(help="The web server's address.")] = f"127.0.0.1:{DEFAULT_PORT}",
    health: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Where a scheduler or a worker serves /healthz and /readyz."),
    ] = None,
    supervised: Annotated[bool, typer.Option(hidden=True, help="Stop when standard input ends.")] = False,
) -> None:
    """Run one component, configured by the environment."""
    if health and part is Part.WEB:
        raise typer.BadParameter("the web server has /healthz and /readyz at --bind", param_hint="--health")
    # Handle the signal until the component installs its own handler, since PID 1 in a container ignores it.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if supervised:
        threading.Thread(target=_stop_with_supervisor, daemon=True).start()
    set_up_django()
    log_what_python_would_print()
    if part is Part.WEB:
        from batchyard.server.web import run_web_server

        run_web_server(bind)
        return
    from batchyard.server import workers

    (workers.run_scheduler if part is Part.SCHEDULER else workers.run_worker)(health)


@app.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
def manage(arguments: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Run a Django command, such as migrate, create_token or changepassword."""
    run_django_command(["batchyard manage", *(arguments or ())])


def _stop_with_supervisor() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
