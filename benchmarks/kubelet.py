"""Stands in for every node's kubelet: it serves logs, and can make pods succeed."""

import asyncio
import os
import ssl
import threading
from datetime import UTC, datetime
from typing import Any

import aiohttp
import kube
import orjson
from aiohttp import web

PODS = "/api/v1/namespaces/default/pods"


class Kubelet:
    def __init__(self) -> None:
        self.pods: dict[str, bool] = {}  # those that exist, and whether each has a finalizer
        self.ended = self.removed = 0
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        port = asyncio.run_coroutine_threadsafe(_serve_logs(), self._loop).result()
        self.node_status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        }

    def end_new_pods(self) -> None:
        ending = asyncio.run_coroutine_threadsafe(self._follow(), self._loop)
        ending.add_done_callback(lambda done: done.result())  # logs any error

    async def _follow(self) -> None:
        async with kube.session() as http, asyncio.TaskGroup() as tasks:
            query = {"watch": "true", "resourceVersion": "0"}
            while True:  # the API server ends a watch that falls behind
                async with http.get(PODS, params=query, timeout=aiohttp.ClientTimeout()) as watch:
                    async for line in watch.content:
                        event = orjson.loads(line)
                        metadata = event["object"]["metadata"]
                        name, query["resourceVersion"] = metadata["name"], metadata["resourceVersion"]
                        self.pods[name] = "finalizers" in metadata
                        if event["type"] == "ADDED":
                            tasks.create_task(self._end(http, name))
                        elif event["type"] == "DELETED":
                            del self.pods[name]
                            self.removed += 1

    async def _end(self, http: aiohttp.ClientSession, name: str) -> None:
        headers = {"Content-Type": "application/merge-patch+json"}
        async with http.patch(
            f"{PODS}/{name}/status", data=orjson.dumps(success()), headers=headers
        ) as reply:
            text = await reply.read()
            assert reply.status == 200, text
        self.ended += 1


def success() -> dict[str, Any]:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    state = {"terminated": {"exitCode": 0, "startedAt": now, "finishedAt": now}}
    container = {"name": "main", "image": "busybox", "imageID": "", "ready": False, "restartCount": 0}
    return {"status": {"phase": "Succeeded", "containerStatuses": [container | {"state": state}]}}


async def _serve_logs() -> int:
    """Answers for every kubelet, since a pod is removed only once its log is stored. Returns the port."""

    async def log(request: web.BaseRequest) -> web.Response:
        return web.Response(text="done\n")

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(os.environ["KUBE_CA"], os.environ["KUBE_CA"].removesuffix("crt") + "key")
    await (runner := web.ServerRunner(web.Server(log, access_log=None))).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    return int(runner.addresses[0][1])
