"""Where the API server is and who we are to it. Tokens and certificates are renewed as the process runs."""

import logging
import math
import os
import ssl
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, NamedTuple

import yaml
from kubernetes.client import Configuration
from kubernetes.config import ConfigException, load_incluster_config
from kubernetes.config.kube_config import KUBE_CONFIG_DEFAULT_LOCATION, KubeConfigLoader, KubeConfigMerger

from batchyard.cluster.interface import ClusterError
from batchyard.cluster.kubernetes.exec_plugin import ExecPlugin, PluginFailed
from batchyard.core.environment import SettingError
from batchyard.core.proxies import proxy_for

logger = logging.getLogger(__name__)

REREAD_SECONDS = 30.0
PAUSE_SECONDS = 1.0  # between renewals, however many requests are refused
# The official client checks little of a kubeconfig's shape.
_BAD_FILE = (ConfigException, OSError, yaml.YAMLError, TypeError, AttributeError, KeyError, ValueError)


class Access(NamedTuple):
    headers: dict[str, str]
    tls: ssl.SSLContext  # the same object until a certificate changes


class Credentials:
    """Without a file: the pod's service account if this is a pod, or else kubectl's own file.

    A kubeconfig is read once, so that a change of its context cannot move us to another cluster. The files
    that it names are read again and again. Any thread may use this.
    """

    def __init__(self, kubeconfig: str | None) -> None:
        self._configuration: Any = Configuration(proxy="")  # or it takes HTTPS_PROXY, whatever NO_PROXY says
        self._lock = threading.Lock()
        self._tls: tuple[tuple[bytes, bytes], ssl.SSLContext] | None = None
        self._access: Access | None = None
        self._problem = ""
        self._renewed_at = self._renew_at = -math.inf
        try:
            self._load, self._plugin = _source(kubeconfig)
            self._load(self._configuration)
            self._context(*self._certificates())
        except _BAD_FILE as error:
            raise SettingError(
                f"{kubeconfig or 'the kubeconfig'}: cannot be used as a kubeconfig: {error}"
            ) from None
        self.host: str = self._configuration.host
        self.proxy: str | None = self._configuration.proxy or proxy_for(self.host)
        self.server_name: str | None = self._configuration.tls_server_name

    def at_hand(self) -> Access | None:
        """Never blocks. The old credentials serve while another thread renews them."""
        return self._access if time.monotonic() < self._renew_at or self._lock.locked() else None

    def current(self) -> Access:
        """May run the exec plugin."""
        if access := self.at_hand():
            return access
        with self._lock:
            if time.monotonic() >= self._renew_at:
                self._renew()
            if access := self._access:
                return access
            raise ClusterError(401, self._problem)

    def refused(self, access: Access) -> None:
        """After a 401. A late one, for credentials that have been replaced since, changes nothing."""
        if access is self._access:
            self._problem = "the API server refused the credentials"
            self._access, self._renew_at = None, self._renewed_at + PAUSE_SECONDS

    def _renew(self) -> None:
        seconds = REREAD_SECONDS
        try:
            self._load(self._configuration)
            authority, certificate = self._certificates()
            bearer = self._configuration.api_key.get("BearerToken", "").strip()
            if self._plugin:
                if self._access is None:
                    self._plugin.forget()
                issued = self._plugin.credentials(authority)
                bearer = f"Bearer {issued.token}" if issued.token else bearer
                certificate = issued.certificate or certificate
                seconds = min(seconds, issued.renew_at - time.time())
            headers = {"Authorization": bearer} if bearer else {}
            self._access, self._problem = Access(headers, self._context(authority, certificate)), ""
        except (PluginFailed, *_BAD_FILE) as error:
            problem, seconds = f"the cluster's credentials cannot be renewed: {error}", 0
            if self._access and problem != self._problem:
                logger.warning("%s; going on with the old ones", problem)
            self._problem = problem
        self._renewed_at = time.monotonic()
        self._renew_at = self._renewed_at + max(seconds, PAUSE_SECONDS)

    def _certificates(self) -> tuple[bytes, bytes]:
        """The authority's, and ours with its key."""
        given = self._configuration
        authority, ours, key = (
            Path(each).read_bytes() if each else b""
            for each in (given.ssl_ca_cert, given.cert_file, given.key_file)
        )
        return authority, ours and ours + b"\n" + key

    def _context(self, authority: bytes, certificate: bytes) -> ssl.SSLContext:
        if self._tls and self._tls[0] == (authority, certificate):
            return self._tls[1]
        context = ssl.create_default_context(cafile=self._configuration.ssl_ca_cert)
        # Python 3.13 refuses certificate authorities that lack optional fields, and many clusters' do.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not self._configuration.verify_ssl:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if certificate:
            with NamedTemporaryFile(buffering=0) as file:  # ssl takes a key only from a file
                file.write(certificate)
                context.load_cert_chain(file.name)
        self._tls = (authority, certificate), context
        return context


def _source(kubeconfig: str | None) -> tuple[Callable[[Any], None], ExecPlugin | None]:
    """What fills in a Configuration from the files as they then are, and the plugin that adds to it."""
    if not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
        return partial(load_incluster_config, try_refresh_token=False), None
    if kubeconfig and not Path(kubeconfig).is_file():
        raise ConfigException("there is no such file")
    config = KubeConfigMerger(kubeconfig or KUBE_CONFIG_DEFAULT_LOCATION).config
    if config is None:
        raise ConfigException("none was found")
    loader, plugin = KubeConfigLoader(config, config_base_path=None), None
    context = loader.current_context["context"]
    user = config["users"].get_with_name(context.get("user"), safe=True)
    if user and (entry := (user.safe_get("user") or {}).pop("exec", None)):
        cluster = config["clusters"].get_with_name(context["cluster"])["cluster"].value
        plugin = ExecPlugin(entry, cluster, Path(user.path).absolute().parent)
    return loader.load_and_set, plugin


def error_from(status: int, body: bytes | str, retry_after: str | None = None) -> ClusterError:
    seconds = float(retry_after) if retry_after and retry_after.isascii() and retry_after.isdigit() else None
    return ClusterError.from_answer(status, body, seconds)
