"""`batchyard up`: runs every component in the foreground, on this machine."""

import fcntl
import json
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from batchyard.cli.demo import DEMO_NODES, running_demo
from batchyard.cli.startup import Part, prepare_state_folder, set_up_django, write_private
from batchyard.cli.supervisor import Child
from batchyard.cluster.back_end import back_end
from batchyard.cluster.local.support import NOTICE
from batchyard.core.errors import Conflict, Unavailable
from batchyard.core.garbage_collection import gc_paused
from batchyard.manifests.files import read_file
from batchyard_client import Client
from batchyard_client.commands.output import warn_unless_scheduling
from batchyard_client.servers import CLIENT_FILE, LOCAL, SavedServers

_HOST = "127.0.0.1"
_SYNC_SECONDS = 10  # after this, the server takes submissions even without a cluster


def run_everything(port: int, nodes: str | None, demo: bool) -> None:
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, lambda *_: stopping.set())
    state = prepare_state_folder()
    with ExitStack() as stack:
        stack.enter_context(_locked(state))
        _clear_leftovers(state)
        stack.callback(_clear_leftovers, state)
        listener = stack.enter_context(_listen(port))
        url = f"http://{_HOST}:{listener.getsockname()[1]}"
        _load_settings(state, str(DEMO_NODES) if demo and not nodes else nodes)
        with gc_paused():  # before the children are forked, which all need these too
            import aiohttp  # noqa: F401
            import celery.apps.worker  # noqa: F401

            from batchyard.cli.installation import prepare_database
        children = stack.enter_context(_children(listener))
        token = prepare_database(state, with_demo_teams=demo and not nodes)  # they need the demo's own nodes
        # Written before any job can fill the disk, and given its name once the server answers.
        write_private(draft := state / f"{CLIENT_FILE}.draft", json.dumps({"url": url, "token": token}))
        stack.callback(draft.unlink, missing_ok=True)
        for child in children:
            child.start()
        client = Client(url, token, retry_seconds=0)
        if not _await_ready(client, children, stopping):
            return
        _announce(client, url, state)
        if (current := SavedServers().current) != LOCAL:
            print(f"Client commands still go to {current}, until `batchyard server use local`.", flush=True)
        draft.replace(state / CLIENT_FILE)
        if demo:
            stack.enter_context(running_demo(Client(url, token, retry_seconds=0)))
        while not stopping.wait(0.2):
            for child in children:
                child.keep_alive(restart=True)


def _load_settings(state: Path, nodes: str | None) -> None:
    nodes_copy = state / "nodes.json"  # the scheduler may restart, and a pipe cannot be read twice
    if nodes:
        os.environ["BATCHYARD_NODES"] = str(nodes_copy)
    set_up_django()
    from django.conf import settings

    from batchyard.manifests.kinds import admit_all

    if nodes:
        write_private(
            nodes_copy, json.dumps([each.manifest for each in admit_all(read_file(nodes), ["Node"])])
        )
    if back_end().has_api_server:
        from batchyard.cluster.kubernetes.credentials import Credentials

        Credentials(settings.KUBECONFIG)


@contextmanager
def _locked(state: Path) -> Iterator[None]:
    with (state / "lock").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict(
                f"another `batchyard up` is using {state}; stop it, or choose another --state"
            ) from None
        yield


def _clear_leftovers(state: Path) -> None:
    for file in (state / CLIENT_FILE, *(state / "broker").iterdir()):
        file.unlink(missing_ok=True)


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port), backlog=1024)
    except OSError as error:
        raise Conflict(
            f"port {port} cannot be used ({os.strerror(error.errno or 0)}); choose another --port"
        ) from None


@contextmanager
def _children(listener: socket.socket) -> Iterator[list[Child]]:
    web = Child(Part.WEB, "--bind", f"fd://{listener.fileno()}", sockets=[listener.fileno()])
    children = [Child(Part.SCHEDULER), web, Child(Part.WORKER)]
    try:
        yield children
    finally:
        for child in children:
            child.ask_to_stop()
        for child in children:
            child.await_stop()


def _await_ready(client: Client, children: list[Child], stopping: threading.Event) -> bool:
    """Probes on a thread: this process owns the socket, so a request to a dead server would hang."""
    ready = threading.Event()

    def ask() -> None:
        give_up_at = None
        while not stopping.wait(0.02):
            with suppress(Unavailable):
                scheduling = client.status().scheduling
                give_up_at = give_up_at or time.monotonic() + _SYNC_SECONDS
                if scheduling or time.monotonic() > give_up_at:
                    ready.set()
                    return

    threading.Thread(target=ask, daemon=True).start()
    while not ready.wait(0.1) and not stopping.is_set():
        for child in children:
            child.keep_alive(restart=False)
    return not stopping.is_set()


def _announce(client: Client, url: str, state: Path) -> None:
    print(f"Batchyard is at {url}, with its data in {state}. Ctrl-C stops it.")
    if client.status().cluster == "local":
        print(NOTICE)
    print(end="", flush=True)
    warn_unless_scheduling(client)
