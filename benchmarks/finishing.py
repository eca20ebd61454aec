"""5,000 pods in 500 gangs succeed as fast as the API server can be told: how long until all jobs are final.

with-cluster with-services python benchmarks/finishing.py
"""

import os
import time
from datetime import UTC, datetime

import kube
from installation import job, running, submit_all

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
        began = time.perf_counter()
        kube.call_all(
            ("PATCH", f"{PODS}/{pod['metadata']['name']}/status", {"status": status}) for pod in pods
        )
        told = time.perf_counter() - began
        while server.call("GET", "jobs/?phase=Pending&phase=Running&phase=Completing&limit=1")["results"]:
            time.sleep(0.1)
        took = time.perf_counter() - began
        assert len(server.call("GET", "jobs/?phase=Completed&limit=1000")["results"]) == 500
        print(f"all jobs are final {took:.1f} s after the first pod's end; the pods took {told:.1f} s to end")


if __name__ == "__main__":
    main()
