from collections.abc import Callable, Iterator
from typing import Any

import urllib3

from batchyard.cluster.interface import ClusterError, PodRef
from batchyard.cluster.kubernetes.credentials import (
    authorization,
    error_from,
    load_configuration,
    tls_context,
)


class KubernetesLogs:
    def __init__(self, kubeconfig: str | None) -> None:
        configuration = self._configuration = load_configuration(kubeconfig)
        options: dict[str, Any] = {"retries": False, "maxsize": 8}
        if configuration.host.startswith("https"):
            options |= {
                "ssl_context": tls_context(configuration),
                "server_hostname": configuration.tls_server_name,
            }
            options["cert_reqs"] = "CERT_REQUIRED" if configuration.verify_ssl else "CERT_NONE"
        self._pool = (
            urllib3.ProxyManager(configuration.proxy, **options)
            if configuration.proxy
            else urllib3.PoolManager(**options)
        )

    def read(
        self, pod: PodRef, container: str, tail: int | None, follow_while: Callable[[], bool] | None = None
    ) -> Iterator[bytes]:
        url = f"{self._configuration.host}/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/log"
        query = {"container": container} | ({} if tail is None else {"tailLines": str(tail)})
        query |= {"follow": "true"} if follow_while else {}  # the server ends it with the container
        timeout = urllib3.Timeout(connect=5, read=None if follow_while else 30)
        try:
            with self._pool.request(
                "GET",
                url,
                fields=query,
                headers=authorization(self._configuration),
                preload_content=False,
                timeout=timeout,
            ) as response:
                if response.status == 200:
                    yield from response.stream(64 * 1024)
                elif response.status not in (204, 400):  # those say that the container has not started
                    raise error_from(response.status, response.read())
        except urllib3.exceptions.HTTPError as error:
            raise ClusterError(0, f"the API server cannot be reached: {error}") from error

    def forget(self, pod: PodRef) -> None:
        pass
