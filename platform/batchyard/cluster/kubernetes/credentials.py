import os
import ssl
from pathlib import Path
from typing import Any

import orjson
import yaml
from kubernetes.client import Configuration
from kubernetes.config import ConfigException, load_incluster_config, load_kube_config

from batchyard.cluster.interface import ClusterError
from batchyard.environment import SettingError


def load_configuration(kubeconfig: str | None) -> Any:
    """Without a file: the pod's service account if this is a pod, or else kubectl's own file."""
    configuration = Configuration()
    try:
        if kubeconfig and not Path(kubeconfig).is_file():
            raise ConfigException("there is no such file")
        if not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
            load_incluster_config(configuration)
        else:
            load_kube_config(kubeconfig, client_configuration=configuration, persist_config=False)
        tls_context(configuration)
    except (
        ConfigException,
        OSError,
        yaml.YAMLError,
        TypeError,
        AttributeError,
        KeyError,
        ValueError,
    ) as error:
        raise SettingError(
            f"{kubeconfig or 'the kubeconfig'}: cannot be used as a kubeconfig: {error}"
        ) from None
    return configuration


def tls_context(configuration: Any) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    # Python 3.13 refuses certificate authorities that lack optional fields, and many clusters' do.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not configuration.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file)
    return context


def authorization(configuration: Any) -> dict[str, str]:
    """May run the kubeconfig's exec plugin, to renew a token that has expired."""
    bearer = configuration.auth_settings().get("BearerToken", {}).get("value")
    return {"Authorization": bearer} if bearer else {}


def error_from(status: int, body: bytes | str, retry_after: str | None = None) -> ClusterError:
    try:
        message = str(orjson.loads(body)["message"])
    except (orjson.JSONDecodeError, KeyError, TypeError):
        message = f"the API server answered {status}"
    seconds = float(retry_after) if retry_after and retry_after.isascii() and retry_after.isdigit() else None
    return ClusterError(status, message.replace("\0", "")[:2000], seconds)
