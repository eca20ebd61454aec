"""What `batchyard up --demo` starts with."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from batchyard.core.errors import ApiError
from batchyard_client import Client
from batchyard_client.commands.jobs import state_printer
from batchyard_client.commands.output import warn

DEMO_NODES = Path(__file__).with_name("nodes.yaml")
_JOBS = Path(__file__).with_name("jobs.yaml")
_SHOWN = "hello-gang"


@contextmanager
def running_demo(client: Client) -> Iterator[None]:
    """The jobs are cancelled at the end, since they need nodes that the next start may not have."""
    _allow_local_processes(client)
    results = client.manifests.apply(_JOBS).results
    jobs = {each.name: each.id for each in results if each.id and each.kind == "Job"}
    print(f"\nThe nodes are virtual, and so are their GPUs. Submitted {', '.join(jobs)}.")
    _run_schedule(client)
    threading.Thread(target=_show, args=[client, jobs[_SHOWN]], daemon=True).start()
    yield
    for job_id in reversed(jobs.values()):
        with suppress(ApiError):
            client.jobs.cancel(job_id)
    for job_id in jobs.values():
        with suppress(ApiError):
            client.jobs.wait(job_id, timeout=2)


def _allow_local_processes(client: Client) -> None:
    """Opens the queues to all users, so that those created during the demo can submit too."""
    allowed = client.queues.get("default").spec.get("access", {}).get("allow", [])
    if "localProcesses" not in allowed:
        patch = {"spec": {"access": {"allow": [*allowed, "localProcesses"]}}}
        client.queues.patch("default", patch)


def _run_schedule(client: Client) -> None:
    """Gives the teams' schedule a run to show, if this installation has the teams."""
    with suppress(ApiError):
        for each in client.cronjobs.list(name="refresh-index", owner="demo-search"):
            client.cronjobs.trigger(each)


def _show(client: Client, job_id: str) -> None:
    try:
        client.jobs.wait(job_id, timeout=600, on_change=state_printer())
        print(client.jobs.logs(job_id))
        print(f"Next, in another terminal: {sys.argv[0]} get jobs --limit 12", flush=True)
    except ApiError as error:
        warn(f"the demo stopped: {error}")
