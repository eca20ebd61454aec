"""5,000 pods in 500 gangs succeed at once: how long until all their jobs are final.

    with-cluster with-services python benchmarks/finishing.py

The API server needs many seconds to be told of so many ends, so the scheduler is paused meanwhile.
"""

import os
import time
from datetime import UTC, datetime

import kube
from installation import job, running, scheduler_process, submit_all

PODS = "/api/v1/namespaces/default/pods"


def main() -> None:
    kube.add_nodes(1000)
    with running("--kubeconfig", os.environ["KUBECONFIG"]) as server:
        submit_all(server, (job(f"j{each}", "default", 10, {"nvidia.com/gpu": "1"}) for each in range(500)))
        while len(pods := kube.call_all([("GET", PODS, None)])[0]["items"] or ()) < 5000:
            time.sleep(3)
        time.sleep(3)
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        state = {"terminated": {"exitCode": 0, "startedAt": now, "finishedAt": now}}
        container = {"name": "main", "image": "busybox", "imageID": "", "ready": False, "restartCount": 0}
        status = {"phase": "Succeeded", "containerStatuses": [container | {"state": state}]}
        scheduler_process().suspend()
        kube.call_all(
            ("PATCH", f"{PODS}/{pod['metadata']['name']}/status", {"status": status}) for pod in pods
        )
        began = time.perf_counter()
        scheduler_process().resume()
        while server.call("GET", "jobs/?phase=Pending&phase=Running&phase=Completing&limit=1")["results"]:
            time.sleep(0.1)
        took = time.perf_counter() - began
        assert len(server.call("GET", "jobs/?phase=Completed&limit=1000")["results"]) == 500
        print(f"5,000 pods end at once: all their jobs are final after {took:.1f} s")


if __name__ == "__main__":
    main()
