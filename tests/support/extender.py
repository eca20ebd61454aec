"""A scheduler extender on loopback."""

import asyncio

from aiohttp import web

from batchyard.core.io_loop import IoLoop


class Extender:
    """`verbs` maps a verb to a function of the arguments. One that returns Ellipsis never answers."""

    def __init__(self):
        self.verbs, self.calls = {}, []
        self._loop = IoLoop()
        self.url = f"http://127.0.0.1:{self._loop.submit(self._start()).result()}/prefix"

    def settings(self, **fields):
        return {"name": "fpga", "urlPrefix": self.url} | {f"{verb}Verb": verb for verb in self.verbs} | fields

    def asked(self, verb):
        return [arguments for each, arguments in self.calls if each == verb]

    def close(self):
        self._loop.submit(self._runner.cleanup()).result()
        self._loop.close()

    async def _start(self):
        self._runner = web.ServerRunner(
            web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return self._runner.addresses[0][1]

    async def _handle(self, request):
        verb, arguments = request.path.removeprefix("/prefix/"), await request.json()
        self.calls.append((verb, arguments))
        answer = self.verbs[verb](arguments)
        if answer is ...:
            await asyncio.Event().wait()
        return answer if isinstance(answer, web.Response) else web.json_response(answer)
