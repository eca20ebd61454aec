"""Whether one user's large job, or their questions, keep another's small job waiting.

    with-cluster with-services python benchmarks/isolation.py [CASE...]

The cluster has 1,000 nodes and no kubelet. The small job's time runs from its submission until the API
server has its pod. Such jobs are sent one after another, for as long as the other work lasts.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from typing import Any

import kube
import urllib3
from backlog import value, wait_for
from installation import Installation, job, running, scheduler_process, submit_all

SMALL = {"cpu": "10m"}
_names = count()
_api = urllib3.PoolManager(
    ca_certs=os.environ["KUBE_CA"], headers={"Authorization": f"Bearer {os.environ['KUBE_TOKEN']}"}
)


def probe(server: Installation) -> float:
    began, name = time.perf_counter(), f"probe-{next(_names)}"
    key = server.call("POST", "jobs/", job(name, "small", 1, SMALL))["id"]
    pod = f"{os.environ['KUBE_URL']}/api/v1/namespaces/default/pods/{name}-main-0-{key[-10:]}-1"
    wait_for(lambda: _api.request("GET", pod).status == 200, 0.01)
    return time.perf_counter() - began


def probes(server: Installation, goes_on: Callable[[int], object]) -> list[float]:
    times = [probe(server)]
    while goes_on(len(times)):
        time.sleep(0.4)
        times.append(probe(server))
    return times


def cpu_seconds() -> float:
    return float(sum(scheduler_process().cpu_times()[:2]))


def large_job(server: Installation, pods: int, is_elastic: bool) -> Callable[[int], bool]:
    """Submits it, and returns a test of whether some of its pods have yet to be created and stored."""
    manifest = job(f"large-{next(_names)}", "large", pods, SMALL)
    manifest["spec"]["tasks"][0]["minAvailable"] = manifest["spec"]["minAvailable"] = (
        1 if is_elastic else pods
    )
    key = server.call("POST", "jobs/", manifest)["id"]
    return lambda _: value("SELECT count(*) FROM jobs_pod WHERE job_id = %s AND uid <> ''", key) < pods


def growth(server: Installation) -> None:
    for is_elastic in (True, False):
        seconds = []
        for pods in (500, 5000):
            began, is_unfinished = cpu_seconds(), large_job(server, pods, is_elastic)
            wait_for(lambda: not is_unfinished(0), 0.2)  # noqa: B023
            seconds.append(cpu_seconds() - began)
        kind, (few, many) = "an elastic job" if is_elastic else "a gang", seconds
        print(
            f"{kind} of 500 and 5,000 pods: {few:.2f} and {many:.2f} CPU s, {many / few:.1f} times",
            flush=True,
        )


def array(server: Installation) -> list[float]:
    template = job("item", "capped", 1, SMALL)["spec"]
    step = {"name": "item", "forEach": {"array": "1-100000"}, "job": template}
    server.call("POST", "flows/", _manifest("JobFlow", "array", queue="capped", steps=[step]))
    return probes(server, lambda done: done < 20)


@contextmanager
def _repeating(threads: int, pause: float, call: Callable[[], object]) -> Iterator[None]:
    def repeat(number: int) -> None:
        time.sleep(pause * number / threads)
        while not is_over:
            call()
            time.sleep(pause)

    is_over = False
    with ThreadPoolExecutor(threads) as pool:
        results = pool.map(repeat, range(threads))
        try:
            yield
        finally:
            is_over = True
        list(results)


def waiting_job(server: Installation) -> str:
    """The last of 5,000 that wait for their queue's ceiling."""
    if not value("SELECT count(*) FROM jobs_job WHERE queue = 'full'"):
        submit_all(server, (job(f"waits-{each}", "full", 1, {"cpu": "1"}) for each in range(5001)))
        wait_for(
            lambda: value("SELECT count(*) FROM jobs_job WHERE queue = 'full' AND verdict_id <> ''") >= 5000,
            0.5,
        )
    return str(server.call("GET", "jobs/?name=waits-5000")["results"][0]["id"])


def askers(server: Installation) -> list[float]:
    """Each asks every two seconds, as a job's page does."""
    key = waiting_job(server)
    with _repeating(50, 2, lambda: server.call("GET", f"jobs/{key}/why/")):
        return probes(server, lambda done: done < 25)


def preview(server: Installation) -> list[float]:
    waiting_job(server)
    with _repeating(
        1, 0, lambda: server.call("POST", "preview/", _manifest("Queue", "full", capability={"cpu": 2}))
    ):
        return probes(server, lambda done: done < 20)


def _manifest(kind: str, name: str, **spec: Any) -> dict[str, Any]:
    return {"apiVersion": "batchyard.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


CASES: dict[str, tuple[str, Callable[[Installation], list[float]]]] = {
    "askers": ("50 askers of why, behind 5,000 jobs", askers),
    "preview": ("previews, one after another", preview),
    "array": ("an array of 100,000 items", array),
    "gang": ("a gang of 5,000 pods", lambda server: probes(server, large_job(server, 5000, False))),
    "elastic": (
        "an elastic job of 20,000 pods",
        lambda server: probes(server, large_job(server, 20_000, True)),
    ),
}


def main(cases: list[str]) -> None:
    kube.add_nodes(1000)
    with running("--kubeconfig", os.environ["KUBECONFIG"]) as server:
        quotas = {"small": {}, "large": {}, "full": {"cpu": 1}, "capped": {"pods": 100}}
        server.call(
            "POST", "apply/", [_manifest("Queue", name, capability=each) for name, each in quotas.items()]
        )
        alone = statistics.median(probes(server, lambda done: done < 12)[3:])
        print(f"a one-pod job alone: {alone * 1000:.0f} ms", flush=True)
        for name in cases:
            if name == "growth":
                growth(server)
                continue
            title, measure = CASES[name]
            median = statistics.median(times := measure(server))
            figures = f"{median * 1000:.0f} ms, {median / alone:.1f} times"
            print(f"beside {title}: {figures}; the slowest of {len(times)}: {max(times):.2f} s", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["askers", "preview", "array", "growth", "gang", "elastic"])
