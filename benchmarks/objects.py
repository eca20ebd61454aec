"""How fast Job objects are placed and reported, what they cost the API server, and how they delay REST.

    tests/bin/with-cluster tests/bin/with-services python benchmarks/objects.py [--jobs N] [--pods N]

The clock starts with the first object's creation. Meanwhile single jobs are sent through REST, one at a time.
"""

import argparse
import os
import re
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import count

from installation import Installation, job, running
from kube import add_nodes, call_all

from batchyard.manifests.crds import crds_yaml

OBJECTS = "/apis/batchyard.io/v1/namespaces/default/jobs"
SIZE = {"cpu": "1", "memory": "1Gi"}
_WRITE = re.compile(
    r'^apiserver_request_total.*,resource="(\w+)".*subresource="(\w*)",verb="P\w+".* (\S+)$', re.M
)
_PATIENCE = 400
_numbers = count()


def kubectl(*arguments: str, text: str | None = None) -> str:
    return subprocess.run(
        ["kubectl", *arguments], input=text, check=True, capture_output=True, text=True
    ).stdout


def writes() -> Counter[str]:
    """The API server's count of POST, PUT and PATCH requests, by resource."""
    found = Counter[str]()
    for resource, subresource, number in _WRITE.findall(kubectl("get", "--raw", "/metrics")):
        found[f"{resource}/{subresource}".rstrip("/")] += int(float(number))
    return found


def wait_until(holds: Callable[[], object], pause: float) -> None:
    deadline = time.monotonic() + _PATIENCE
    while not holds():
        assert time.monotonic() < deadline, "it is stuck"
        time.sleep(pause)


def all_pods() -> int:
    [page] = call_all([("GET", "/api/v1/pods?limit=1", None)])
    return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))


def rest_job(server: Installation) -> float:
    """The seconds from the request until the job has a node."""
    began = time.monotonic()
    key = server.call("POST", "jobs/", job(f"rest-{next(_numbers)}", "default", 1, SIZE))["id"]
    wait_until(lambda: server.call("GET", f"jobs/{key}/pods/")["results"], 0.01)
    seconds = time.monotonic() - began
    time.sleep(0.3)
    return seconds


def all_say_placed() -> bool:
    [listing] = call_all([("GET", OBJECTS, None)])
    return all(
        each.get("status", {}).get("state", {}).get("reason") == "Starting" for each in listing["items"]
    )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--pods", type=int, default=1, help="of each job")
    arguments = parser.parse_args()
    jobs, pods = arguments.jobs, arguments.jobs * arguments.pods
    kubectl("create", "--filename", "-", text=crds_yaml())
    kubectl("wait", "--for=condition=Established", "crd", "--all")
    add_nodes(pods // 50 + 5)
    with running("--kubeconfig", os.environ["KUBECONFIG"]) as server, ThreadPoolExecutor(1) as pool:
        alone = [rest_job(server) for _ in range(8)]
        before, began, beside = writes(), time.monotonic(), list[float]()
        manifests = (job(f"object-{each}", "default", arguments.pods, SIZE) for each in range(jobs))
        creating = pool.submit(call_all, [("POST", OBJECTS, each) for each in manifests])
        while not beside or all_pods() < pods + len(alone) + len(beside):
            assert time.monotonic() < began + _PATIENCE and not (creating.done() and creating.exception())
            beside.append(rest_job(server))
        placed = time.monotonic() - began
        wait_until(all_say_placed, 1)
        reported, used = time.monotonic() - began, writes() - before
    print(
        f"{jobs} Job objects placed in {placed:.1f} s = {jobs / placed:.0f} a second; "
        f"all say so after {reported:.1f} s"
    )
    print(
        f"writes an object: {used['jobs/status'] / jobs:.2f} of status, {used['events'] / jobs:.2f} events, "
        f"{(used['pods'] - len(beside)) / jobs:.2f} of pods, with dry runs"
    )
    print(
        f"a REST job is placed in {statistics.median(alone[1:]) * 1000:.0f} ms alone; beside the objects, "
        f"{statistics.median(beside) * 1000:.0f} ms at the median and {max(beside) * 1000:.0f} ms at most"
    )


if __name__ == "__main__":
    main()
