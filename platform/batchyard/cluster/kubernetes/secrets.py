"""Stores users' secrets through the API server. That is rare, so each change has a connection of its own."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from batchyard.cluster.interface import ClusterError, Object
from batchyard.cluster.kubernetes.connection import Connection
from batchyard.cluster.user_secrets import without_values
from batchyard.core.bulk import chunks

_DELETIONS_AT_ONCE = 16


class KubernetesSecrets:
    def __init__(self, kubeconfig: str | None) -> None:
        self._kubeconfig = kubeconfig

    def write(self, secret: Object) -> None:
        try:
            asyncio.run(self._connected(partial(_write, secret)))
        except ClusterError as error:
            raise without_values(error, secret["data"]) from None

    def delete(self, places: Iterable[tuple[str, str]]) -> None:
        asyncio.run(self._connected(partial(_delete_all, list(places))))

    async def _connected(self, work: Callable[[Connection], Awaitable[None]]) -> None:
        connection = Connection(self._kubeconfig)
        try:
            await work(connection)
        finally:
            await connection.close()


async def _write(secret: Object, connection: Connection) -> None:
    namespace = secret["metadata"]["namespace"]
    collection = f"/api/v1/namespaces/{namespace}/secrets"
    try:
        created = await _call_unless(409, connection, "POST", collection, secret)
    except ClusterError as error:
        if error.status != 404:
            raise
        # The chart makes the namespace. Credentials from a laptop are likely to allow making it here.
        await _call_unless(409, connection, "POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
        created = await _call_unless(409, connection, "POST", collection, secret)
    if not created:
        await connection.call("PUT", f"{collection}/{secret['metadata']['name']}", secret)


async def _delete_all(places: list[tuple[str, str]], connection: Connection) -> None:
    for some in chunks(places, _DELETIONS_AT_ONCE):
        paths = (f"/api/v1/namespaces/{namespace}/secrets/{name}" for namespace, name in some)
        await asyncio.gather(*(_call_unless(404, connection, "DELETE", path) for path in paths))


async def _call_unless(
    status: int, connection: Connection, method: str, path: str, body: Object | None = None
) -> bool:
    """Returns False if the answer has that status."""
    try:
        await connection.call(method, path, body)
    except ClusterError as error:
        if error.status != status:
            raise
        return False
    return True
