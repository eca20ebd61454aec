"""The suite's own way to the API server: past the proxy, and patient through restarts."""

import asyncio
import ssl

import aiohttp
import orjson

from tests.faults.patience import PATIENCE

PODS, NODES = "/api/v1/pods", "/api/v1/nodes"


class Kube:
    def __init__(self, control_plane, loop):
        self.loop = loop
        self.session = self.wait_for(_connect(control_plane))

    def wait_for(self, work):
        return self.loop.submit(work).result(PATIENCE)

    def do(self, method, path, body=None):
        return self.wait_for(self.call(method, path, body))

    async def call(self, method, path, body=None):
        """None if the object is gone, is another by now, or was made by an earlier try."""
        headers = {
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"
        }
        data = None if body is None else orjson.dumps(body)
        while True:
            try:
                async with self.session.request(method, path, data=data, headers=headers) as reply:
                    content = await reply.read()
            except (aiohttp.ClientError, OSError):
                pass
            else:
                if reply.status < 300:
                    return orjson.loads(content)
                if reply.status in (404, 409) or (reply.status == 422 and b"metadata.uid" in content):
                    return None
                # A server that is starting forbids things.
                assert reply.status in (403, 429) or reply.status >= 500, content
            await asyncio.sleep(0.3)

    def close(self):
        self.wait_for(self.session.close())


async def _connect(control_plane):
    return aiohttp.ClientSession(
        control_plane.url,
        connector=aiohttp.TCPConnector(
            ssl=ssl.create_default_context(cafile=control_plane.authority), limit=0
        ),
        headers={"Authorization": f"Bearer {control_plane.token}", "Accept-Encoding": "identity"},
        timeout=aiohttp.ClientTimeout(sock_connect=10),
        read_bufsize=2**20,
    )
