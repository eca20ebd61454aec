"""Stands between Batchyard and the API server, and misbehaves on request."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from tests.faults.kube import NODES, PODS

_RELISTED = (PODS, NODES, "/apis/batchyard.io/v1/jobs", "/apis/batchyard.io/v1/jobflows")
_TOO_OLD = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old resource version"}}


@dataclass(eq=False)
class _Watch:
    request: web.BaseRequest
    response: web.StreamResponse
    is_doomed: bool = False
    has_missed_news: bool = False


class Proxy:
    def __init__(self, kube):
        self.refusals = []  # the status for each of the next requests; None lets one through
        self.lost_answers = []  # for each of the next pods to be created, how long until a 504
        self.refused_reads = 0
        self.over_quota = set()  # namespaces in which the API server has refused a pod for that
        self._kube = kube
        self._watches = set()
        self.url = kube.wait_for(self._start())

    def kubeconfig(self):
        return {
            "current-context": "it",
            "clusters": [{"name": "it", "cluster": {"server": self.url}}],
            "users": [{"name": "it", "user": {"token": "the proxy has its own"}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }

    def break_watches(self, too_old, seconds):
        """They fall silent first. Says whether one has missed news by that."""
        return self._kube.wait_for(self._break_watches(too_old, seconds))

    def close(self):
        self._kube.wait_for(self._runner.cleanup())

    async def _start(self):
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _break_watches(self, too_old, seconds):
        doomed = [each for each in self._watches if not too_old or each.request.path in _RELISTED]
        for watch in doomed:
            watch.is_doomed = True
        await asyncio.sleep(seconds)
        for watch in self._watches.intersection(doomed):
            if too_old:
                with suppress(ConnectionError):  # its process has just died
                    await watch.response.write(json.dumps(_TOO_OLD).encode() + b"\n")
            else:
                _hang_up(watch.request)
        return any(each.has_missed_news for each in doomed)

    async def _handle(self, request):
        if self.refusals and (status := self.refusals.pop()):
            self.refused_reads += request.method == "GET" and "/namespaces/" not in request.path
            headers = {"Retry-After": "1"} if status == 429 else {}
            return web.json_response({"message": "the proxy refuses"}, status=status, headers=headers)
        if request.path.endswith("/log"):  # the stand-in kubelet has no address
            return web.Response(text="a line of the log\n")
        headers = {
            name: request.headers[name] for name in ("Accept", "Content-Type") if name in request.headers
        }
        try:
            async with self._kube.session.request(
                request.method, request.path_qs, data=await request.read(), headers=headers
            ) as reply:
                if "watch" in request.query and reply.status == 200:
                    return await self._relay(request, reply)
                content = await reply.read()
        except (aiohttp.ClientError, OSError):
            return _hang_up(request)
        if request.method == "POST" and request.path.endswith("/pods") and "dryRun" not in request.query:
            if reply.status == 403 and b"exceeded quota" in content:
                self.over_quota.add(request.path.split("/")[-2])
            if reply.status == 201 and self.lost_answers:
                await asyncio.sleep(self.lost_answers.pop())
                return web.json_response({"message": "the request timed out"}, status=504)
        return web.Response(status=reply.status, body=content, content_type="application/json")

    async def _relay(self, request, reply):
        watch = _Watch(request, web.StreamResponse())
        await watch.response.prepare(request)
        self._watches.add(watch)
        try:
            async for line in reply.content:
                if watch.is_doomed:
                    watch.has_missed_news = True
                else:
                    await watch.response.write(line)
        finally:
            self._watches.discard(watch)
        return watch.response


def _hang_up(request):
    if request.transport:
        request.transport.abort()
    return web.Response(status=502)
