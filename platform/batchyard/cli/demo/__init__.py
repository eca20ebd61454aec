"""What `batchyard up --demo` starts with."""

import sys
from pathlib import Path

from batchyard.cli.client import Client
from batchyard.cli.jobs import await_end
from batchyard.cli.output import warn
from batchyard.errors import Refusal

DEMO_NODES = Path(__file__).with_name("nodes.yaml")
_JOBS = Path(__file__).with_name("jobs.yaml")
_SHOWN = "hello-gang"


def run_demo(client: Client) -> None:
    try:
        results = client.call("POST", "apply/", _JOBS.read_bytes())["results"]
        jobs = {each["name"]: each["id"] for each in results if each["kind"] == "Job"}
        print(f"\nThe nodes are virtual, and so are their GPUs. Submitted {', '.join(jobs)}.")
        await_end(client, jobs[_SHOWN], 600)
        print(b"".join(client.stream("GET", f"jobs/{jobs[_SHOWN]}/logs/")).decode(errors="replace"))
        print(f"Next, in another terminal: {sys.argv[0]} get jobs", flush=True)
    except Refusal as refusal:
        warn(f"the demo stopped: {refusal}")
