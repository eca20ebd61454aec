"""The cluster's nodes, as a round reads and annotates them."""

import asyncio
from collections.abc import AsyncIterator, Mapping

import orjson

from batchyard.cluster.interface import ClusterError, Object
from batchyard.cluster.kubernetes.connection import Connection
from batchyard.utilisation.writes import Patch

_NODES = "/api/v1/nodes"
# Most of a node is its status, with the list of its images.
_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1,application/json"
_PAGE = "500"
_WRITES_AT_ONCE = 4


async def list_metadata(connection: Connection) -> list[Object]:
    kept = ("name", "uid", "labels", "annotations")
    return [
        {key: node["metadata"].get(key) for key in kept}
        async for node in _list(connection, _METADATA.format("List"))
    ]


async def list_addresses(connection: Connection) -> dict[str, list[str]]:
    """Returns each node's addresses, by its uid."""
    return {
        node["metadata"]["uid"]: [each["address"] for each in node["status"].get("addresses") or ()]
        async for node in _list(connection, "application/json")
    }


async def annotate(connection: Connection, patches: Mapping[str, Patch]) -> None:
    """Patches nodes in order. Stops if the server fails or forbids it, but not for one refused node."""
    left = iter(patches.items())
    errors: list[ClusterError] = []

    async def write() -> None:
        for name, patch in left:
            try:
                async with connection.open(
                    "PATCH",
                    f"{_NODES}/{name}",
                    {"metadata": {"annotations": patch}},
                    content_type="application/merge-patch+json",
                    accept=_METADATA.format(""),
                ) as response:
                    await response.read()
            except ClusterError as error:
                if error.status != 404:
                    errors.append(error)
                if error.is_transient or error.status == 403:
                    return

    await asyncio.gather(*(write() for _ in range(_WRITES_AT_ONCE)))
    if errors:
        raise errors[0]


async def _list(connection: Connection, accept: str) -> AsyncIterator[Object]:
    query = {"limit": _PAGE}
    while True:
        async with connection.open("GET", _NODES, query=query, accept=accept) as response:
            page = orjson.loads(await response.read())
        for node in page.get("items") or ():
            yield node
        if not page["metadata"].get("continue"):
            return
        query["continue"] = page["metadata"]["continue"]
