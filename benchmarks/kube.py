"""The API server of tests/bin/with-cluster, for benchmarks that fill it."""

import asyncio
import os
import ssl
from collections.abc import Iterable
from typing import Any

import aiohttp
import orjson

Call = tuple[str, str, Any]  # a method, a path and a body

NODE = {"cpu": "96", "memory": "768Gi", "nvidia.com/gpu": "8", "pods": "110"}


def session() -> aiohttp.ClientSession:
    tls = ssl.create_default_context(cafile=os.environ["KUBE_CA"])
    headers = {"Authorization": f"Bearer {os.environ['KUBE_TOKEN']}"}
    return aiohttp.ClientSession(
        os.environ["KUBE_URL"], headers=headers, connector=aiohttp.TCPConnector(ssl=tls)
    )


def call_all(calls: Iterable[Call]) -> list[Any]:
    """Sixteen at a time. Gives the answers to those that read."""

    async def run() -> None:
        async with session() as http:
            await asyncio.gather(*(work(http) for _ in range(16)))

    async def work(http: aiohttp.ClientSession) -> None:
        for method, path, body in pending:
            kind = {
                "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"
            }
            async with http.request(method, path, data=body and orjson.dumps(body), headers=kind) as reply:
                text = await reply.read()
                assert reply.status < 300, text
                if method == "GET":
                    answers.append(orjson.loads(text))

    pending, answers = iter(calls), list[Any]()
    asyncio.run(run())
    return answers


def add_nodes(count: int, more_status: dict[str, Any] | None = None) -> None:
    status = {"capacity": NODE, "allocatable": NODE, "conditions": [{"type": "Ready", "status": "True"}]}
    status |= more_status or {}
    call_all(
        ("POST", "/api/v1/nodes", {"metadata": {"name": f"n{each}"}, "status": status})
        for each in range(count)
    )
