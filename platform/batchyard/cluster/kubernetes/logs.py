import ssl
from asyncio import Event
from collections.abc import AsyncGenerator, Iterator, Mapping
from functools import lru_cache
from typing import Any

import urllib3
from aiohttp import ClientTimeout

from batchyard.cluster.interface import ClusterError, PodRef
from batchyard.cluster.kubernetes.connection import Connection
from batchyard.cluster.kubernetes.credentials import Credentials, error_from
from batchyard.cluster.log_gaps import LOST, kubelet_error


class KubernetesLogs:
    def __init__(self, kubeconfig: str | None) -> None:
        self._credentials = Credentials(kubeconfig)
        self._pool_for = lru_cache(maxsize=1)(self._new_pool)  # a new certificate needs new connections

    def read(
        self, pod: PodRef, container: str, tail: int | None, options: Mapping[str, str] = {}
    ) -> Iterator[bytes]:
        url, query = self._credentials.host + _path(pod), _query(container, tail, options)
        timeout, check = urllib3.Timeout(connect=5, read=30), _ErrorCheck()
        access = self._credentials.current()
        try:
            with self._pool_for(access.tls).request(
                "GET",
                url,
                fields=query,
                headers=access.headers,
                preload_content=False,
                timeout=timeout,
            ) as response:
                if response.status == 401:
                    self._credentials.refused(access)
                if response.status == 200:
                    yield from filter(None, map(check.passed, response.stream(64 * 1024)))
                    check.finish()
                elif response.status != 204:
                    _raise_unless_unstarted(error_from(response.status, response.read()))
        except urllib3.exceptions.HTTPError as failure:
            raise ClusterError(0, f"the API server cannot be reached: {failure}") from failure

    async def follow(
        self, pod: PodRef, container: str, tail: int | None, ended: Event, options: Mapping[str, str] = {}
    ) -> AsyncGenerator[bytes, None]:
        """The server ends the stream with the container. Its connection is never used again."""
        connection, check = Connection(None, credentials=self._credentials), _ErrorCheck()
        query, limit = _query(container, tail, options) | {"follow": "true"}, ClientTimeout(sock_connect=5)
        try:
            async with connection.open("GET", _path(pod), query=query, limit=limit) as response:
                async for chunk in response.content.iter_any():
                    if text := check.passed(chunk):
                        yield text
            check.finish()
        except ClusterError as error:
            _raise_unless_unstarted(error)
        finally:
            await connection.close()

    def forget(self, pod: PodRef) -> None:
        pass

    def _new_pool(self, tls: ssl.SSLContext) -> urllib3.PoolManager:
        options: dict[str, Any] = {"retries": False, "maxsize": 8}
        if self._credentials.host.startswith("https"):
            name = self._credentials.server_name
            options |= {"ssl_context": tls, "server_hostname": name, "cert_reqs": tls.verify_mode}
        proxy = self._credentials.proxy
        return urllib3.ProxyManager(proxy, **options) if proxy else urllib3.PoolManager(**options)


class _ErrorCheck:
    """Holds back what looks like the kubelet's own error, and raises it if nothing follows."""

    def __init__(self) -> None:
        self._held = b""

    def passed(self, chunk: bytes) -> bytes:
        error = kubelet_error(text := self._held + chunk)
        self._held = text[-len(str(error)) :] if error else b""
        return text[: len(text) - len(self._held)]

    def finish(self) -> None:
        if error := kubelet_error(self._held):
            raise error


def _raise_unless_unstarted(error: ClusterError) -> None:
    if error.status != 400:  # that says that the container has not started
        raise error
    if str(error).endswith("is terminated"):  # or, in these words, that it has been removed
        raise ClusterError(LOST, str(error))


def _path(pod: PodRef) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/log"


def _query(container: str, tail: int | None, options: Mapping[str, str]) -> dict[str, str]:
    return {"container": container, **options} | ({} if tail is None else {"tailLines": str(tail)})
