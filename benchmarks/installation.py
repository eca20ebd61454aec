"""A throwaway `batchyard up`, on whichever database and broker the environment names."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import psutil
import urllib3


class Installation:
    def __init__(self, state: Path) -> None:
        client = json.loads((state / "client.json").read_text())
        self.state, self.url = state, client["url"]
        self._pool = urllib3.PoolManager(maxsize=8, headers={"Authorization": f"Bearer {client['token']}"})

    def call(self, method: str, path: str, body: Any = None) -> Any:
        reply = self._pool.request(method, f"{self.url}/api/v1/{path}", json=body)
        assert reply.status < 300, reply.data
        return reply.json()

    @contextmanager
    def standby(self) -> Iterator[psutil.Process]:
        command = [sys.executable, "-m", "batchyard", "serve", "scheduler"]
        cluster = {"BATCHYARD_CLUSTER": "kubernetes", "BATCHYARD_KUBECONFIG": os.environ["KUBECONFIG"]}
        with subprocess.Popen(
            command, env=os.environ | cluster | {"BATCHYARD_STATE": str(self.state)}
        ) as process:
            try:
                yield psutil.Process(process.pid)
            finally:
                process.kill()


@contextmanager
def running(*options: str) -> Iterator[Installation]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "batchyard", "up", "--state", folder, "--port", "0", *options]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                while not Path(folder, "client.json").exists():
                    assert process.poll() is None, "batchyard up has failed"
                    time.sleep(0.1)
                yield Installation(Path(folder))
            finally:
                process.terminate()


def processes_of(part: str) -> list[psutil.Process]:
    """`batchyard up` forks its parts, so those have only their names to tell them apart."""
    alive = (
        each for each in psutil.Process().children(recursive=True) if each.status() != psutil.STATUS_ZOMBIE
    )
    return [each for each in alive if part in each.cmdline() or each.name() == f"yard-{part}"]


def scheduler_process() -> psutil.Process:
    """That of `batchyard up`."""
    return next(each for each in processes_of("scheduler") if each.ppid() != os.getpid())


def job(name: str, queue: str, replicas: int, size: dict[str, str]) -> dict[str, Any]:
    container = {"name": "main", "image": "busybox", "command": ["true"], "resources": {"limits": size}}
    task = {"name": "main", "replicas": replicas, "template": {"spec": {"containers": [container]}}}
    spec = {"queue": queue, "tasks": [task]}
    return {"apiVersion": "batchyard.io/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def submit_all(server: Installation, jobs: Iterable[dict[str, Any]]) -> None:
    rest = iter(jobs)
    while chunk := list(islice(rest, 1000)):
        server.call("POST", "jobs/", chunk)
