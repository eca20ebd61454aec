import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import cached_property, partial
from typing import Any

import aiohttp
import orjson

from batchyard.cluster.channels import Socket, closing_socket, raise_refusals
from batchyard.cluster.interface import ClusterError
from batchyard.cluster.kubernetes.credentials import Access, Credentials, error_from
from batchyard.cluster.kubernetes.fence import fenced_socket

_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=5)


class Connection:
    """A pool of kept connections to the API server. Every failure is a ClusterError."""

    def __init__(
        self,
        kubeconfig: str | None,
        may_write: Callable[[], bool] | None = None,
        credentials: Credentials | None = None,
    ) -> None:
        self._new_socket = partial(fenced_socket, may_write) if may_write else None
        self._credentials = credentials or Credentials(kubeconfig)
        self._renewing = asyncio.Lock()

    @cached_property
    def _reader(self) -> aiohttp.ClientSession:
        return _session(None)

    @cached_property
    def _writer(self) -> aiohttp.ClientSession:
        return _session(self._new_socket) if self._new_socket else self._reader

    async def call(
        self,
        method: str,
        path: str,
        body: Any = None,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
        accept: str = "*/*",
    ) -> bytes:
        async with self.open(method, path, body, query, content_type, accept=accept) as response:
            return await response.read()

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        body: Any = None,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
        limit: aiohttp.ClientTimeout = _REQUEST_TIMEOUT,
        accept: str = "*/*",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        access = self._credentials.at_hand() or await self._renewed()
        try:
            async with (self._reader if method == "GET" else self._writer).request(
                method,
                self._credentials.host + path,
                params=query,
                data=None if body is None else orjson.dumps(body),
                headers={"Content-Type": content_type, "Accept": accept} | access.headers,
                ssl=access.tls,  # connections are pooled by it, so a new certificate gets new ones
                timeout=limit,
                allow_redirects=False,
                proxy=self._credentials.proxy,
                server_hostname=self._credentials.server_name,
            ) as response:
                if response.status == 401:
                    self._credentials.refused(access)
                if response.status >= 300:
                    raise error_from(
                        response.status, await response.read(), response.headers.get("Retry-After")
                    )
                yield response
        except (aiohttp.ClientError, OSError) as error:
            raise _unreachable(error) from error

    @asynccontextmanager
    async def open_socket(
        self, path: str, query: list[tuple[str, str]], protocols: Sequence[str]
    ) -> AsyncIterator[Socket]:
        """A WebSocket never returns to a pool, so each has a session of its own."""
        access = self._credentials.at_hand() or await self._renewed()
        async with _session(self._new_socket, raise_refusals) as session:
            try:
                async with asyncio.timeout(_REQUEST_TIMEOUT.total):
                    socket = await session.ws_connect(
                        self._credentials.host + path,
                        params=query,
                        protocols=protocols,
                        headers=access.headers,
                        ssl=access.tls,
                        proxy=self._credentials.proxy,
                        server_hostname=self._credentials.server_name,
                    )
            except ClusterError as error:
                if error.status == 401:
                    self._credentials.refused(access)
                raise
            except (aiohttp.ClientError, OSError) as error:
                raise _unreachable(error) from error
            async with closing_socket(socket):
                yield socket

    async def close(self) -> None:
        await self._writer.close()
        await self._reader.close()

    async def _renewed(self) -> Access:
        async with self._renewing:  # so that a slow plugin holds one thread, and not one for each request
            return self._credentials.at_hand() or await asyncio.to_thread(self._credentials.current)


def _unreachable(error: Exception) -> ClusterError:
    return ClusterError(0, f"the API server cannot be reached: {str(error) or 'it timed out'}")


def _session(
    new_socket: aiohttp.SocketFactoryType | None, *middlewares: aiohttp.ClientMiddlewareType
) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0, socket_factory=new_socket)
    headers = {"User-Agent": "batchyard", "Accept-Encoding": "identity"}  # packing slows a listing
    return aiohttp.ClientSession(
        connector=connector, headers=headers, cookie_jar=aiohttp.DummyCookieJar(), middlewares=middlewares
    )
