"""A kubeconfig's exec plugin. The official client runs one with no time limit, and hides its failure."""

import base64
import math
import os
import subprocess
import time
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from batchyard.cluster.interface import Object

TIME_LIMIT_SECONDS = 30.0
_MARGIN_SECONDS = 60.0


class PluginFailed(Exception):
    pass


class Issued(NamedTuple):
    token: str
    certificate: bytes  # with its key
    renew_at: float  # by the wall clock, which goes on while a laptop sleeps


class ExecPlugin:
    def __init__(self, entry: Object, cluster: Object, folder: Path) -> None:
        self._command = [str(each) for each in (entry["command"], *(entry.get("args") or ()))]
        self._variables = {each["name"]: str(each["value"]) for each in entry.get("env") or ()}
        self._version = entry["apiVersion"]
        self._cluster = cluster if entry.get("provideClusterInfo") else None
        self._folder = folder
        self._issued: Issued | None = None

    def credentials(self, authority: bytes) -> Issued:
        """The plugin is run only if what it gave last is about to expire, or is forgotten."""
        if self._issued is None or time.time() >= self._issued.renew_at:
            try:
                self._issued = _read(self._run(authority))
            except (OSError, PluginFailed) as error:
                raise PluginFailed(f"the exec plugin {self._command[0]} failed: {error}") from None
        return self._issued

    def forget(self) -> None:
        self._issued = None

    def _run(self, authority: bytes) -> bytes:
        spec: Object = {"interactive": False}
        if self._cluster:
            spec["cluster"] = _described(self._cluster, authority)
        request = orjson.dumps({"apiVersion": self._version, "kind": "ExecCredential", "spec": spec})
        try:
            done = subprocess.run(
                self._command,
                env=os.environ | self._variables | {"KUBERNETES_EXEC_INFO": request.decode()},
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=TIME_LIMIT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise PluginFailed(f"it gave no answer in {TIME_LIMIT_SECONDS:g} s") from None
        if done.returncode:
            words = done.stderr.decode(errors="replace").replace("\0", "").strip()[-500:]
            raise PluginFailed(f"exit status {done.returncode}: {words}")
        return done.stdout


def _described(cluster: Object, authority: bytes) -> Object:
    keys = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")
    described: dict[str, Any] = {key: cluster[key] for key in keys if key in cluster}
    if authority:
        described["certificate-authority-data"] = base64.b64encode(authority).decode()
    for each in cluster.get("extensions") or ():
        if each.get("name") == "client.authentication.k8s.io/exec":
            described["config"] = each.get("extension")
    return described


def _read(output: bytes) -> Issued:
    """No error quotes the output, which may hold a secret."""
    try:
        status, renew_at = orjson.loads(output)["status"], math.inf
        token, certificate = (status.get("token") or "").strip(), b""
        if status.get("clientCertificateData"):
            certificate = f"{status['clientCertificateData']}\n{status['clientKeyData']}".encode()
        if status.get("expirationTimestamp"):
            expiry = datetime.fromisoformat(status["expirationTimestamp"]).timestamp()
            renew_at = expiry - min(_MARGIN_SECONDS, (expiry - time.time()) / 2)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise PluginFailed("it did not print an ExecCredential") from None
    if not (token or certificate):
        raise PluginFailed("it gave neither a token nor a certificate")
    return Issued(token, certificate, renew_at)
