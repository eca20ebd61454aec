"""`batchyard up`, from its start until it is ready: on a new state folder, and again on the same one.

python benchmarks/start.py [RUNS]
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def seconds(folder: str) -> float:
    began = time.perf_counter()
    command = [sys.executable, "-m", "batchyard", "up", "--state", folder, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while not Path(folder, "client.json").exists():
            assert process.poll() is None, "batchyard up has failed"
            time.sleep(0.01)
        took = time.perf_counter() - began
        process.terminate()
    return took


def main(runs: int) -> None:
    times = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as folder:
            times.append((seconds(folder), seconds(folder)))
    first, later = map(statistics.median, zip(*times, strict=True))
    print(f"the first start: {first:.2f} s; a later one: {later:.2f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
