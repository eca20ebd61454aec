"""`batchyard serve PART`, with traps at the steps between deciding, committing and acting.

    python -m tests.faults.launcher FOLDER PART [OPTIONS]

The file FOLDER/STEP arms a trap and holds a signal's number. The first process to reach the step renames
the file to STEP.PID, and sends itself the signal. The product has no hook for this.
"""

import os
import signal
import sys
import threading
from functools import wraps
from pathlib import Path

from batchyard.cli.main import main
from batchyard.cli.startup import set_up_django


def reach(step):
    sprung = FOLDER / f"{step}.{os.getpgrp()}"
    try:
        (FOLDER / step).rename(sprung)
    except FileNotFoundError:
        return
    if int(sprung.read_text()) == signal.SIGKILL:
        os.killpg(0, signal.SIGKILL)
    signal.raise_signal(signal.SIGSTOP)  # to this thread, so that it takes no further step


def trap(owner, name, before=None, after=None, when=lambda: True):
    original = getattr(owner, name)

    @wraps(original)
    def trapped(*arguments, **options):
        if before and when():
            reach(before)
        result = original(*arguments, **options)
        if after and when():
            reach(after)
        return result

    setattr(owner, name, trapped)


def trap_call_to_cluster(name, after, before=None):
    from batchyard.cluster.kubernetes.backend import KubernetesCluster

    original = getattr(KubernetesCluster, name)

    async def trapped(*arguments, **options):
        if before:
            reach(before)
        await original(*arguments, **options)
        reach(after)

    setattr(KubernetesCluster, name, trapped)


def trap_scheduler():
    from django.db.backends.base.base import BaseDatabaseWrapper

    from batchyard.controller.binder.binder import Binder
    from batchyard.controller.objects import records
    from batchyard.controller.reconciler.jobs import Reconciler
    from batchyard.controller.service import SchedulerService
    from batchyard.jobs import store

    thread, commit, start = threading.local(), Reconciler.commit, SchedulerService.start

    def noted_commit(reconciler, decisions):
        thread.is_placing = any(each.placements for each in decisions)
        try:
            commit(reconciler, decisions)
        finally:
            thread.is_placing = False

    def is_placing():
        return getattr(thread, "is_placing", False)

    def announced_start(service):
        (FOLDER / f"holder.{os.getpid()}.{service.holder}").touch()
        start(service)

    Reconciler.commit, SchedulerService.start = noted_commit, announced_start
    trap(store, "load", before="decided", when=is_placing)
    trap(store, "save", after="written", when=is_placing)
    trap(BaseDatabaseWrapper, "commit", before="fenced", when=is_placing)
    trap(Binder, "send", before="committed", when=is_placing)
    trap(records, "apply", after="admitted")
    trap_call_to_cluster("create_pod", "created", before="creating")
    trap_call_to_cluster("evict_pod", "evicted")
    trap_call_to_cluster("release_pod", "released")


def trap_worker():
    from batchyard_jobflow.flows.launching import Launcher

    trap(Launcher, "launch", after="launched")


def trap_web():
    from batchyard.jobs import submission

    trap(submission, "submit_jobs", after="submitted")


if __name__ == "__main__":
    FOLDER = Path(sys.argv[1])
    set_up_django()
    {"scheduler": trap_scheduler, "worker": trap_worker, "web": trap_web}[sys.argv[2]]()
    sys.argv[1] = "serve"
    main()
