"""Jobs that succeed as soon as their one pod exists, for ten minutes: the rate, and what grows.

    with-cluster with-services python benchmarks/short_jobs.py [MINUTES]

Jobs are submitted whenever fewer than 300 have yet to get a pod, so the clean-up is free to fall behind. A
job counts once its pod's log is stored and the pod is gone. Each has `ttlSecondsAfterFinished: 0`.
"""

import os
import sys
import time
from itertools import count, islice

import kube
from installation import job, running, scheduler_process, submit_all
from kubelet import Kubelet

_IN_FLIGHT, _AT_ONCE = 300, 50


def main(minutes: float) -> None:
    jobs = (job(f"j{each}", "default", 1, {"nvidia.com/gpu": "1"}) for each in count())
    jobs = (each | {"spec": each["spec"] | {"ttlSecondsAfterFinished": 0}} for each in jobs)
    kubelet = Kubelet()
    kube.add_nodes(1000, kubelet.node_status)
    with running("--kubeconfig", os.environ["KUBECONFIG"]) as server:
        kubelet.end_new_pods()
        began, submitted, period = time.perf_counter(), 0, minutes * 6
        for number in range(1, 11):
            before = kubelet.removed
            while time.perf_counter() < began + number * period:
                if submitted - kubelet.ended <= _IN_FLIGHT - _AT_ONCE:
                    submit_all(server, islice(jobs, _AT_ONCE))
                    submitted += _AT_ONCE
                else:
                    time.sleep(0.02)
            print(
                f"{number * period:.0f} s: {(kubelet.removed - before) / period:.0f} jobs a second;"
                f" {len(kubelet.pods):,} pods and {sum(kubelet.pods.values()):,} finalizers;"
                f" the scheduler has {scheduler_process().memory_info().rss / 2**20:.0f} MiB",
                flush=True,
            )
        print(f"{kubelet.removed:,} jobs: {kubelet.removed / minutes / 60:.1f} a second")


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 10)
