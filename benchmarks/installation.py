"""A throwaway `batchyard up`, on whichever database and broker the environment names."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import urllib3


class Installation:
    def __init__(self, state: Path) -> None:
        client = json.loads((state / "client.json").read_text())
        self.state, self.url = state, client["url"]
        self._pool = urllib3.PoolManager(headers={"Authorization": f"Bearer {client['token']}"})

    def call(self, method: str, path: str, body: Any = None) -> Any:
        reply = self._pool.request(method, f"{self.url}/api/v1/{path}", json=body)
        assert reply.status < 300, reply.data
        return reply.json()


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
