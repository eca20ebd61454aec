"""One interface to where pods run, and its two back ends. Each is imported only if it is used."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from django.conf import settings

from batchyard.cluster.interface import Cluster, LogSource

if TYPE_CHECKING:
    from batchyard.cluster.user_secrets import SecretStore
from batchyard.cluster.streams import PodStreams


def connect(may_write: Callable[[], bool] | None = None) -> Cluster:
    """While `may_write` is false, a write to Kubernetes fails as if the API server were away."""
    if settings.CLUSTER == "local":
        from batchyard.cluster.local.backend import LocalCluster
        from batchyard.cluster.local.nodes import local_nodes

        return LocalCluster(local_nodes(settings.NODES_FILE), settings.STATE / "pods")
    from batchyard.cluster.kubernetes.backend import KubernetesCluster

    return KubernetesCluster(settings.KUBECONFIG, may_write)


def log_source() -> LogSource:
    if settings.CLUSTER == "local":
        from batchyard.cluster.local.logs import LocalLogs

        return LocalLogs(settings.STATE / "pods")
    return _kubernetes_logs(settings.KUBECONFIG)


def secret_store() -> "SecretStore":
    if settings.CLUSTER == "local":
        from batchyard.cluster.local.secrets import LocalSecrets

        return LocalSecrets(settings.STATE / "secrets")
    from batchyard.cluster.kubernetes.secrets import KubernetesSecrets

    return KubernetesSecrets(settings.KUBECONFIG)


@cache
def _kubernetes_logs(kubeconfig: str | None) -> LogSource:
    from batchyard.cluster.kubernetes.logs import KubernetesLogs

    return KubernetesLogs(kubeconfig)


def pod_streams() -> PodStreams:
    """For a process that has no `Cluster`."""
    if settings.CLUSTER == "local":
        from batchyard.cluster.local.streams import SchedulerStreams

        return SchedulerStreams(settings.STATE / "pods")
    return _kubernetes_streams(settings.KUBECONFIG)


@cache
def _kubernetes_streams(kubeconfig: str | None) -> PodStreams:
    from batchyard.cluster.kubernetes.backend import KubernetesCluster

    return KubernetesCluster(kubeconfig).streams
