"""5,000 pods in 500 gangs succeed at once: how long until all their jobs are final, and the pods gone.

    with-cluster with-services python benchmarks/finishing.py [JOBS]

The API server needs many seconds to be told of so many ends, so the scheduler is paused meanwhile.
"""

import os
import sys
import time
from typing import Any

import kube
from installation import Installation, job, running, scheduler_process, submit_all
from kubelet import PODS, Kubelet, success

GPU = {"nvidia.com/gpu": "1"}
PATIENCE_SECONDS = 180


def main(jobs: int) -> None:
    kubelet = Kubelet()
    kube.add_nodes(min(2 * jobs, 1000), kubelet.node_status)
    with running("--kubeconfig", os.environ["KUBECONFIG"]) as server:
        end_at_once(server, jobs)
        assert len(server.call("GET", "jobs/?phase=Completed&limit=1000")["results"]) == min(jobs, 1000)
        report_backlog()


def end_at_once(server: Installation, jobs: int) -> None:
    submit_all(server, (job(f"j{each}", "default", 10, GPU) for each in range(jobs)))
    while len(pods := list_pods()) < 10 * jobs:
        time.sleep(3)
    time.sleep(3)
    scheduler_process().suspend()
    kube.call_all(("PATCH", f"{PODS}/{pod['metadata']['name']}/status", success()) for pod in pods)
    began = time.perf_counter()
    scheduler_process().resume()
    await_final(server)
    print(
        f"{len(pods):,} pods end at once: all their jobs are final after {time.perf_counter() - began:.1f} s"
    )


def report_backlog() -> None:
    began, pods = time.perf_counter(), list_pods()
    print(f"Left then: {sum(map(is_held, pods)):,} finalizers, {len(pods):,} finished pods")
    for what, is_left in (("finalizer", is_held), ("finished pod", bool)):
        while (left := sum(map(is_left, pods))) and time.perf_counter() - began < PATIENCE_SECONDS:
            time.sleep(2)
            pods = list_pods()
        print(f"{time.perf_counter() - began:.0f} s later: {left:,} {what}s")


def await_final(server: Installation) -> None:
    while server.call("GET", "jobs/?phase=Pending&phase=Running&phase=Completing&limit=1")["results"]:
        time.sleep(0.1)


def list_pods() -> list[Any]:
    return kube.call_all([("GET", PODS, None)])[0]["items"] or []


def is_held(pod: Any) -> bool:
    return "finalizers" in pod["metadata"]


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500)
