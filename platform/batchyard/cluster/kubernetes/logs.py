import ssl
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import urllib3

from batchyard.cluster.interface import ClusterError, PodRef
from batchyard.cluster.kubernetes.credentials import Credentials, error_from
from batchyard.cluster.log_gaps import LOST, kubelet_error


class KubernetesLogs:
    def __init__(self, kubeconfig: str | None) -> None:
        self._credentials = Credentials(kubeconfig)
        self._pool_for = lru_cache(maxsize=1)(self._new_pool)  # a new certificate needs new connections

    def read(
        self, pod: PodRef, container: str, tail: int | None, follow_while: Callable[[], bool] | None = None
    ) -> Iterator[bytes]:
        url = f"{self._credentials.host}/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/log"
        query = {"container": container} | ({} if tail is None else {"tailLines": str(tail)})
        query |= {"follow": "true"} if follow_while else {}  # the server ends it with the container
        timeout = urllib3.Timeout(connect=5, read=None if follow_while else 30)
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
                    yield from _checked(response.stream(64 * 1024))
                elif response.status != 204:
                    error = error_from(response.status, response.read())
                    if response.status != 400:  # that says that the container has not started
                        raise error
                    if str(error).endswith("is terminated"):  # or, in these words, that it has been removed
                        raise ClusterError(LOST, str(error))
        except urllib3.exceptions.HTTPError as failure:
            raise ClusterError(0, f"the API server cannot be reached: {failure}") from failure

    def forget(self, pod: PodRef) -> None:
        pass

    def _new_pool(self, tls: ssl.SSLContext) -> urllib3.PoolManager:
        options: dict[str, Any] = {"retries": False, "maxsize": 8}
        if self._credentials.host.startswith("https"):
            name = self._credentials.server_name
            options |= {"ssl_context": tls, "server_hostname": name, "cert_reqs": tls.verify_mode}
        proxy = self._credentials.proxy
        return urllib3.ProxyManager(proxy, **options) if proxy else urllib3.PoolManager(**options)


def _checked(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Holds back what looks like the kubelet's own error, and raises it if nothing follows."""
    held = b""
    for chunk in chunks:
        text = held + chunk
        error = kubelet_error(text)
        held = text[-len(str(error)) :] if error else b""
        if len(text) > len(held):
            yield text[: len(text) - len(held)]
    if error := kubelet_error(held):
        raise error
