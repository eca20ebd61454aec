"""What a researcher's commands cost: their start, large arrays, a large upload, and many open streams.

with-services python benchmarks/researchers.py [start] [arrays] [upload] [streams]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import psutil
from installation import Installation, job, processes_of, running

from batchyard_client import Client, job_manifest, sweep_manifest

ITEMS_TIMED = 300
STREAMS = 200


def client_of(server: Installation) -> Client:
    return Client(**json.loads((server.state / "client.json").read_text()))


def median_ms(work: Callable[[], object], count: int) -> float:
    times = []
    for _ in range(count):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1000


def command(server: Installation, *arguments: str) -> subprocess.Popen[bytes]:
    variables = os.environ | {"BATCHYARD_STATE": str(server.state)}
    return subprocess.Popen(
        [sys.executable, "-m", "batchyard", *arguments], env=variables, stdout=subprocess.DEVNULL
    )


def start(server: Installation) -> None:
    server.call("POST", "jobs/", [job(f"listed-{each}", "default", 1, {}) for each in range(5)])
    time.sleep(2)
    print(f"get jobs: {median_ms(lambda: command(server, 'get', 'jobs').wait(), 15):.0f} ms")


def arrays(server: Installation) -> None:
    client = client_of(server)
    for size in (1000, 100_000, 1000, 100_000):
        began = time.perf_counter()
        sweep = client.flows.submit(sweep_manifest(job_manifest("none", ["true"]), array=range(size)))
        accepted = time.perf_counter()
        for state in client.flows.states(sweep):
            if (done := (state.item_counts or {})["Completed"]) >= ITEMS_TIMED:
                break
        each = (time.perf_counter() - accepted) / done * 1000
        print(f"{size:,} items: accepted in {accepted - began:.2f} s; {each:.0f} ms an item", flush=True)
        client.flows.wait(client.flows.abort(sweep))
        time.sleep(5)


def upload(server: Installation) -> None:
    """The data is random, so that it does not compress."""
    webs = processes_of("web")
    for mebibytes in (1, 1, 100):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "data").write_bytes(os.urandom(mebibytes * 2**20))
            began, client_peak, server_peak = time.perf_counter(), 0, 0
            process = command(server, "run", "--image", "none", "--code", folder, "--", "true")
            while process.poll() is None:
                client_peak = max(client_peak, psutil.Process(process.pid).memory_info().rss)
                server_peak = max(server_peak, *(each.memory_info().rss for each in webs))
                time.sleep(0.02)
            assert process.returncode == 0
        print(
            f"{mebibytes} MiB sent in {time.perf_counter() - began:.1f} s; peak memory "
            f"{client_peak / 2**20:.0f} MiB in the client, {server_peak / 2**20:.0f} MiB in a web process"
        )


def streams(server: Installation) -> None:
    """Half are logs that get a line a second, and half are watches of those logs' jobs."""
    client, script = client_of(server), "while sleep 1; do echo line; done"
    jobs = client.jobs.submit_all(job_manifest("none", ["sh", "-c", script]) for _ in range(10))
    time.sleep(3)
    for _ in range(3):
        alone = median_ms(lambda: server.call("GET", f"jobs/{jobs[0].id}/"), 500)
        with ExitStack() as stack:
            for key in (jobs[each % len(jobs)].id for each in range(STREAMS // 2)):
                stack.enter_context(client.http.open("GET", f"jobs/{key}/logs/", follow=True)).readline()
                stack.enter_context(client.http.open("GET", "changes/", id=key, progress=True)).readline()
            beside = median_ms(lambda: server.call("GET", f"jobs/{jobs[0].id}/"), 500)
        print(f"reading a job: {alone:.1f} ms alone, {beside:.1f} ms beside {STREAMS} streams", flush=True)
        time.sleep(1)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (start, upload, streams, arrays)}
    with running() as installation:
        for name in sys.argv[1:] or parts:
            parts[name](installation)
