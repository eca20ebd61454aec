"""Stands in for the kubelets and the pod garbage collector, and records every pod that a node is given.

A pod's annotations say how it behaves. As in real training, its work begins only once its gang is whole,
so a gang that stays partial never ends.
"""

import asyncio
import math
import time
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from fractions import Fraction
from itertools import count

import aiohttp
import orjson

from tests.faults.devices import HOLDER, Devices, share_of
from tests.faults.kube import NODES, PODS
from tests.faults.records import Outcome, Run
from tests.support.manifests import GPU, node

NODE_GPUS, NODE_LABEL = 8, "faults/node"
GANG, SECONDS, FIRST_ATTEMPT = "faults/gang", "faults/seconds", "faults/first-attempt"
_STOPPING_SECONDS = 0.2  # long enough to show if a pod's place is given away before it has gone
_EXIT_CODES = {Outcome.SUCCEEDED: 0, Outcome.FAILED: 1, Outcome.STOPPED: 143, Outcome.LOST: 137}


class _Pod:
    def __init__(self, manifest):
        metadata, spec = manifest["metadata"], manifest["spec"]
        labels, plan = metadata["labels"], metadata["annotations"]
        self.path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
        self.container = spec["containers"][0]
        job, index, attempt, queue = (
            labels[f"batchyard.io/{key}"] for key in ("job", "index", "attempt", "queue")
        )
        self.manifest = manifest
        gpus = int(self.container["resources"]["limits"][GPU]) or Fraction(share_of(manifest), 1000)
        self.run = Run(
            metadata["uid"], job, int(index), int(attempt), int(plan[GANG]), queue, spec["nodeName"], gpus
        )
        quirk = plan.get(FIRST_ATTEMPT) if attempt == "1" else None
        self.fails = quirk == "fails" and index == "0"
        self.seconds = math.inf if quirk == "lingers" else 0.1 if self.fails else float(plan[SECONDS])
        self.is_working = False
        self.outcome = asyncio.get_running_loop().create_future()

    def work(self):
        if not self.is_working and self.seconds < math.inf:
            outcome = Outcome.FAILED if self.fails else Outcome.SUCCEEDED
            asyncio.get_running_loop().call_later(self.seconds, self.end, outcome)
        self.is_working = True

    def end(self, outcome):
        if not self.outcome.done():
            self.outcome.set_result(outcome)


class Kubelet:
    def __init__(self, kube, nodes):
        self.runs, self.errors = [], []
        self._kube, self.devices = kube, Devices(kube, self.errors)
        self._holders = set()
        self._pods, self._by_job = {}, defaultdict(list)
        self._names = (f"node-{number}" for number in count())
        self._nodes, self._removals, self._tasks = set(), {}, set()
        for _ in range(nodes):
            self.add_node()
        kube.loop.call(lambda: self._spawn(self._follow()))

    def runs_of(self, job):
        return [pod.run for pod in self._by_job.get(job, ())]

    def busy_nodes(self):
        return sorted({run.node for run in list(self.runs) if not run.outcome} & self._nodes)

    def add_node(self, labels=None, **fields):
        self._nodes.add(name := next(self._names))
        labels = {NODE_LABEL: name} | (labels or {})
        self._kube.do("POST", NODES, node(name, gpu=NODE_GPUS, labels=labels, **fields))

    def remove_node(self, name):
        self._kube.wait_for(self._remove_node(name))

    def finish(self, job):
        self._kube.loop.call(lambda: [pod.end(Outcome.SUCCEEDED) for pod in self._by_job[job]])

    def close(self):
        self._kube.loop.call(lambda: [task.cancel() for task in self._tasks])

    async def _remove_node(self, name):
        self._nodes.discard(name)
        self._removals[name] = asyncio.create_task(self._kube.call("DELETE", f"{NODES}/{name}"))
        for pod in self._pods.values():
            if pod.run.node == name:
                pod.end(Outcome.LOST)
        await self._removals[name]

    def _spawn(self, work):
        def note_end(task):
            self._tasks.discard(task)
            if not task.cancelled() and task.exception():
                self.errors.append(f"the stand-in kubelet failed: {task.exception()!r}")

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(note_end)

    async def _follow(self):
        while True:
            if listing := await self._kube.call("GET", PODS):
                for uid in self._pods.keys() - {each["metadata"]["uid"] for each in listing["items"]}:
                    self._pods[uid].end(Outcome.STOPPED)
                for uid in self.devices.holders.keys() - {
                    each["metadata"]["uid"] for each in listing["items"]
                }:
                    del self.devices.holders[uid]
                for manifest in listing["items"]:
                    self._see(manifest)
                with suppress(aiohttp.ClientError, OSError, orjson.JSONDecodeError):
                    await self._watch(listing["metadata"]["resourceVersion"])
            await asyncio.sleep(0.2)

    async def _watch(self, version):
        async with self._kube.session.get(
            PODS, params={"watch": "true", "resourceVersion": version}
        ) as reply:
            reply.raise_for_status()
            async for line in reply.content:
                event = orjson.loads(line)
                if event["type"] == "ERROR":
                    return
                self._see(event["object"], event["type"] == "DELETED")

    def _see(self, manifest, is_deleted=False):
        uid = manifest["metadata"]["uid"]
        if "batchyard.io/placeholder-for" in manifest["metadata"]["labels"]:
            if manifest["spec"].get("nodeName"):
                self.errors.append(f"{manifest['metadata']['name']} was given a node")
            return
        if HOLDER in manifest["metadata"]["labels"]:
            self._see_holder(manifest, is_deleted or "deletionTimestamp" in manifest["metadata"])
            return
        if not manifest["spec"].get("nodeName"):  # its claims are being allocated
            return
        if uid not in self._pods:
            self._pods[uid] = pod = _Pod(manifest)
            self._by_job[pod.run.job].append(pod)
            self.runs.append(pod.run)
            if pod.run.node not in self._nodes:
                pod.end(Outcome.LOST)
            self._spawn(self._tend(pod))
        if is_deleted or "deletionTimestamp" in manifest["metadata"]:
            self._pods[uid].end(Outcome.STOPPED)

    def _see_holder(self, manifest, is_leaving):
        metadata, node = manifest["metadata"], manifest["spec"]["nodeName"]
        path, uid = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}", metadata["uid"]
        if is_leaving:
            self.devices.holders.pop(uid, None)
            self._spawn(
                self._kube.call("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})
            )
        elif uid not in self._holders:
            self._holders.add(uid)
            self.devices.holders[uid] = node
            self._check_whole_gpus(node)
            report = {"name": "report", "image": "", "imageID": "", "ready": True, "restartCount": 0}
            report["state"] = {"terminated": {"exitCode": 0, "message": uid}}
            status = {"phase": "Running", "initContainerStatuses": [report]}
            self._spawn(
                self._kube.call("PATCH", f"{path}/status", {"metadata": {"uid": uid}, "status": status})
            )

    def _check_whole_gpus(self, node):
        running = (run for run in self.runs if run.node == node and run.started and not run.outcome)
        if (
            sum(int(run.gpus) for run in running) + list(self.devices.holders.values()).count(node)
            > NODE_GPUS
        ):
            self.errors.append(f"{node} has too few GPUs for its pods and holders")

    async def _tend(self, pod):
        run, times = pod.run, {"startedAt": _timestamp()}
        taken = await self.devices.take(pod.manifest, pod.outcome.done)
        if not pod.outcome.done():
            run.started = time.monotonic()
            self._gather(run)
            self._check_whole_gpus(run.node)
            reporting = asyncio.create_task(self._report(pod, "Running", {"running": times}))
        outcome = await pod.outcome
        if outcome == Outcome.STOPPED:
            await asyncio.sleep(_STOPPING_SECONDS)
        run.ended, run.outcome = time.monotonic(), outcome
        self.devices.give_back(taken)
        end = times | {"exitCode": _EXIT_CODES[outcome], "finishedAt": _timestamp()}
        if run.started:
            await reporting
        more = {}
        if outcome == Outcome.LOST:
            await self._removals[run.node]
            more["conditions"] = [{"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC"}]
        stored = await self._report(
            pod, "Failed" if end["exitCode"] else "Succeeded", {"terminated": end}, **more
        )
        if stored and (outcome == Outcome.LOST or "deletionTimestamp" in stored["metadata"]):
            await self._kube.call(
                "DELETE", pod.path, {"gracePeriodSeconds": 0, "preconditions": {"uid": run.uid}}
            )

    def _gather(self, newcomer):
        mates = self._by_job[newcomer.job]
        running = [pod for pod in mates if pod.run.started and not pod.outcome.done()]
        done = [pod for pod in mates if pod.outcome.done() and pod.outcome.result() == Outcome.SUCCEEDED]
        if len({pod.run.index for pod in running + done}) == newcomer.gang:
            for pod in running:
                pod.work()

    async def _report(self, pod, phase, state, **more):
        container = {key: pod.container[key] for key in ("name", "image")}
        container |= {"imageID": "", "ready": phase == "Running", "restartCount": 0, "state": state}
        status = {"phase": phase, "containerStatuses": [container]} | more
        return await self._kube.call(
            "PATCH", f"{pod.path}/status", {"metadata": {"uid": pod.run.uid}, "status": status}
        )


def _timestamp():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
