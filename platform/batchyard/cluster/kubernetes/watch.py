"""List, then watch from the list's version."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import aiohttp
import orjson

from batchyard.cluster.interface import ClusterError, Kind, Object, Observer
from batchyard.cluster.kinds import watched
from batchyard.cluster.kubernetes.connection import Connection
from batchyard.cluster.kubernetes.decoding import decode
from batchyard.cluster.throttle import Throttle
from batchyard.core.backoff import backoff

logger = logging.getLogger(__name__)

_PAGE = "500"
_ABSENT_SECONDS = 30
_FIRST_DELAY, _LONGEST_DELAY = 0.1, 5
_WATCH_SECONDS = 50
# The server ends each watch in time, so a longer silence is a dead connection.
_WATCH_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5, sock_read=_WATCH_SECONDS + 15)
_LIST_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5, total=120)


async def follow(connection: Connection, throttle: Throttle, kind: Kind, observer: Observer) -> None:
    cause, failures = f"the cluster's {kind} are being listed", 0
    while True:
        observer.watch_lost(kind, cause)
        await asyncio.sleep(backoff(failures - 1, _FIRST_DELAY, _LONGEST_DELAY) if failures else 0)
        await throttle.wait()
        listed_at = math.inf
        try:
            if kind == "pods":
                await _identify(connection, observer)
            version = await _list(connection, kind, observer)
            observer.synced(kind)
            listed_at = time.monotonic()
            while True:
                version = await _watch(connection, kind, version, observer)
        except Exception as error:  # whatever broke, a new listing repairs the cache
            if time.monotonic() > listed_at + _LONGEST_DELAY:
                failures = 0
            cause, failures = f"the cluster's {kind} cannot be watched: {error}", failures + 1
            if not isinstance(error, ClusterError):
                logger.exception("%s", cause)
            elif watched(kind).is_optional and error.status in (403, 404):
                if error.status == 403:
                    logger.warning("%s; going on without them", cause)
                await _await_access(connection, kind, observer)
                failures = 0
            else:
                throttle.note(error, _FIRST_DELAY)


async def _await_access(connection: Connection, kind: Kind, observer: Observer) -> None:
    """Waits until the kind's CRD is installed, or a role allows it to be listed."""
    observer.watch_lost(kind, f"the cluster's {kind} cannot be read")
    observer.synced(kind, is_available=False)
    while True:
        await asyncio.sleep(_ABSENT_SECONDS)
        with suppress(ClusterError):
            await connection.call("GET", watched(kind).path, query={"limit": "1"})
            return


async def _identify(connection: Connection, observer: Observer) -> None:
    """By custom, a cluster is known by the id of its kube-system namespace."""
    try:
        observer.identify(
            orjson.loads(await connection.call("GET", "/api/v1/namespaces/kube-system"))["metadata"]["uid"]
        )
    except ClusterError as error:
        if error.status not in (403, 404):
            raise


async def _list(connection: Connection, kind: Kind, observer: Observer) -> str:
    """The server writes each page while the one before it is taken in."""

    async def fetch(**more: str) -> Any:
        query = {"limit": _PAGE} | more
        async with connection.open("GET", watched(kind).path, query=query, limit=_LIST_TIMEOUT) as response:
            return decode(await response.read())

    async def take_in(items: list[Object]) -> None:
        await asyncio.sleep(0.001)  # the request goes out first
        for item in items:
            observer.see(kind, item)

    page = await fetch()
    while token := page["metadata"].get("continue"):
        page, _ = await asyncio.gather(fetch(**{"continue": token}), take_in(page.get("items") or []))
    for item in page.get("items") or ():
        observer.see(kind, item)
    return str(page["metadata"]["resourceVersion"])


async def _watch(connection: Connection, kind: Kind, version: str, observer: Observer) -> str:
    """Returns the version to go on from, when the server ends the watch or a working one is cut."""
    query = {
        "watch": "true",
        "resourceVersion": version,
        "allowWatchBookmarks": "true",
        "timeoutSeconds": str(_WATCH_SECONDS),
    }
    try:
        async with connection.open("GET", watched(kind).path, query=query, limit=_WATCH_TIMEOUT) as response:
            async for line in _lines(response):
                event = decode(line)
                item = event["object"]
                if event["type"] == "ERROR":
                    raise ClusterError(item.get("code") or 500, item.get("message", "the watch failed"))
                version = item["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    observer.see(kind, item, deleted=event["type"] == "DELETED")
    except ClusterError as error:
        # A new listing pauses scheduling. But a watch that has brought nothing may never bring anything.
        if error.status or version == query["resourceVersion"]:
            raise
    await asyncio.sleep(0.01)  # a proxy that ends every watch at once must not make this spin
    return version


async def _lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """aiohttp's own line reader refuses lines as long as some pods are."""
    rest = b""
    async for chunk in response.content.iter_any():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in filter(None, lines):
            yield line
