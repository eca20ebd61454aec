"""How fast the ends of pods are dealt with, and what is left in the cluster afterwards.

    with-cluster with-services python benchmarks/finishing.py [--jobs 500] [--rate 40]

By default 5,000 pods in 500 gangs succeed at once: how long until all their jobs are final. The API server
needs many seconds to be told of so many ends, so the scheduler is paused meanwhile. With --rate, so many jobs
of one pod arrive each second, and each pod succeeds as soon as it exists.
"""

import argparse
import asyncio
import os
import ssl
import time
from datetime import UTC, datetime
from typing import Any

import aiohttp
import kube
import orjson
from aiohttp import web
from installation import Installation, job, running, scheduler_process, submit_all

from batchyard.core.io_loop import IoLoop

PODS = "/api/v1/namespaces/default/pods"
GPU = {"nvidia.com/gpu": "1"}
PATIENCE_SECONDS = 180


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=500)
    parser.add_argument("--rate", type=int, help="jobs a second")
    options, loop = parser.parse_args(), IoLoop()
    port = loop.submit(serve_logs()).result()
    kubelet = {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
    }
    kube.add_nodes(min(2 * options.jobs, 1000), kubelet)
    with running("--kubeconfig", os.environ["KUBECONFIG"]) as server:
        if options.rate:
            ending = loop.submit(end_new_pods())
            ending.add_done_callback(lambda done: done.cancelled() or done.result())  # logs any error
            arrive_steadily(server, options.jobs, options.rate)
            ending.cancel()
        else:
            end_at_once(server, options.jobs)
        assert len(server.call("GET", "jobs/?phase=Completed&limit=1000")["results"]) == min(
            options.jobs, 1000
        )
        report_backlog()
    loop.close()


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


def arrive_steadily(server: Installation, jobs: int, rate: int) -> None:
    began = time.perf_counter()
    for first in range(0, jobs, rate):
        time.sleep(max(0, began + first / rate - time.perf_counter()))
        submit_all(
            server, (job(f"j{each}", "default", 1, GPU) for each in range(first, min(first + rate, jobs)))
        )
    await_final(server)
    print(f"{jobs:,} jobs at {rate} a second: all are final after {time.perf_counter() - began:.1f} s")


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


def success() -> dict[str, Any]:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    state = {"terminated": {"exitCode": 0, "startedAt": now, "finishedAt": now}}
    container = {"name": "main", "image": "busybox", "imageID": "", "ready": False, "restartCount": 0}
    return {"status": {"phase": "Succeeded", "containerStatuses": [container | {"state": state}]}}


async def serve_logs() -> int:
    """Answers for every kubelet, since a pod is removed only once its log is stored. Returns the port."""

    async def log(request: web.BaseRequest) -> web.Response:
        return web.Response(text="done\n")

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(os.environ["KUBE_CA"], os.environ["KUBE_CA"].removesuffix("crt") + "key")
    await (runner := web.ServerRunner(web.Server(log, access_log=None))).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    return int(runner.addresses[0][1])


async def end_new_pods() -> None:
    async def end(name: str) -> None:
        headers = {"Content-Type": "application/merge-patch+json"}
        async with http.patch(
            f"{PODS}/{name}/status", data=orjson.dumps(success()), headers=headers
        ) as reply:
            assert reply.status == 200, await reply.read()

    query = {"watch": "true", "fieldSelector": "status.phase=Pending"}
    async with kube.session() as http, asyncio.TaskGroup() as tasks:
        seen = set()
        while True:  # the API server ends a watch that falls behind
            async with http.get(PODS, params=query, timeout=aiohttp.ClientTimeout()) as watch:
                async for line in watch.content:
                    if (name := orjson.loads(line)["object"]["metadata"].get("name")) and name not in seen:
                        seen.add(name)
                        tasks.create_task(end(name))


if __name__ == "__main__":
    main()
