"""The real kube-scheduler, which tests/bin/with-cluster does not start."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def kube_scheduler():
    command = ["kube-scheduler", "--kubeconfig", os.environ["KUBECONFIG"]]
    with Path(os.environ["CLUSTER_DIR"], "kube-scheduler.log").open("a") as log:
        process = subprocess.Popen(
            [*command, "--leader-elect=false", "--secure-port=0"], stdout=log, stderr=log
        )
        try:
            yield
        finally:
            process.kill()
            process.wait()
