"""Runs chains of steps through `batchyard up` on the local back end, and times each hand-over.

python benchmarks/flows.py [STEPS ...]
"""

import statistics
import sys
import time
from datetime import datetime
from typing import Any

from installation import Installation, running

JOB = {
    "tasks": [{"template": {"spec": {"containers": [{"name": "main", "image": "x", "command": ["true"]}]}}}]
}


def run_chain(server: Installation, size: int) -> None:
    steps = [{"name": f"s{n}", "template": "step", "dependsOn": [f"s{n - 1}"] * bool(n)} for n in range(size)]
    began = time.monotonic()
    flow_id = server.call("POST", "flows/", manifest("JobFlow", "chain", {"steps": steps}))["id"]
    while server.call("GET", "flows/?phase=Pending&phase=Running")["results"]:
        time.sleep(0.25)
    seconds = time.monotonic() - began

    flow = server.call("GET", f"flows/{flow_id}/")
    assert flow["phase"] == "Completed", flow["message"]
    jobs = [step["items"][0]["jobs"][0]["id"] for step in flow["steps"].values()]
    pods = [server.call("GET", f"jobs/{job}/pods/")["results"][0] for job in jobs]
    ends, places = ([datetime.fromisoformat(pod[key]) for pod in pods] for key in ("finishedAt", "placedAt"))
    gaps = [(placed - ended).total_seconds() for ended, placed in zip(ends, places[1:], strict=False)]
    median, slow = statistics.median(gaps), statistics.quantiles(gaps, n=20)[-1]
    print(
        f"{size:>5} steps: from an exit to the next placement {median * 1000:.0f} ms "
        f"(p95 {slow * 1000:.0f}); "
        f"{seconds / size * 1000:.0f} ms a step in all",
        flush=True,
    )


def manifest(kind: str, name: str, spec: dict[str, Any]) -> dict[str, Any]:
    return {"apiVersion": "batchyard.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


if __name__ == "__main__":
    with running() as server:
        server.call("POST", "templates/", manifest("JobTemplate", "step", JOB))
        for size in map(int, sys.argv[1:] or (100, 1000, 100)):
            run_chain(server, size)
