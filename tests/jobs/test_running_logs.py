"""Copying logs while their containers run. The real kubelet's part is in end_to_end/test_containers.py."""

import asyncio
import time

from batchyard.cluster.interface import ClusterError, PodRef
from batchyard.cluster.throttle import Throttle
from batchyard.controller.binder import running_logs
from batchyard.controller.binder.logs import LogKeeper
from batchyard.log_archive import RunningCopy, read_kept


class Kubelets:
    def __init__(self, text=b""):
        self.throttle, self.text, self.requests, self.is_lost = Throttle(), text, 0, False

    async def follow_log(self, pod, container, options={}):  # noqa: B006
        self.requests += 1
        if self.is_lost:
            raise ClusterError(500, "no route to host")
        yield self.text


def test_what_was_copied_outlasts_the_node(control, monkeypatch):
    control.settings.CLUSTER, pod = "kubernetes", PodRef("default", "pod")
    monkeypatch.setattr(running_logs, "FIRST_SECONDS", 0)

    async def lose_the_node():
        keeper = LogKeeper(kubelets := Kubelets(b"2026-01-01T00:00:00.000000001Z epoch 1\n"))
        keeper.running.watch(pod, pod, ["main"])
        async with asyncio.timeout(60):
            while not RunningCopy(pod, "main").size:
                await asyncio.sleep(0.01)
        kubelets.is_lost = True
        await keeper.keep(pod, pod, ["main"], has_ended=False)
        keeper.close()

    asyncio.run(lose_the_node())
    assert b"".join(read_kept(pod, "main", None)).splitlines() == [
        b"epoch 1",
        b"(the rest of this log may be missing: no route to host)",
    ]


def test_requests_do_not_grow_with_the_number_of_quiet_pods(control, monkeypatch):
    monkeypatch.setattr(running_logs, "FIRST_SECONDS", 0)

    async def watch_many():
        logs, began = running_logs.RunningLogs(kubelets := Kubelets()), time.monotonic()
        for pod in (PodRef("default", f"pod-{number}") for number in range(5000)):
            logs.watch(pod, pod, ["main"])
        while kubelets.requests < 10:
            await asyncio.sleep(0.01)
        logs.close()
        return kubelets.requests, time.monotonic() - began

    requests, seconds = asyncio.run(watch_many())
    assert requests <= 2 + seconds * (
        running_logs.REQUESTS_PER_SECOND + running_logs.QUIET_REQUESTS_PER_SECOND
    )
