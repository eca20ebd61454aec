"""Credentials change under clients that stay connected. A refusal says whom the server took us for."""

import base64
import json
import os
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from kubernetes.config import incluster_config

from batchyard.cluster.interface import ClusterError, PodRef
from batchyard.cluster.kubernetes import credentials, exec_plugin
from batchyard.cluster.kubernetes.backend import KubernetesCluster
from batchyard.cluster.kubernetes.logs import KubernetesLogs
from batchyard.core.io_loop import IoLoop
from tests.support.chart import run, write_kubeconfig
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

POD = PodRef("default", "any")
ACCOUNTS = "/api/v1/namespaces/default/serviceaccounts"
VERSION = "client.authentication.k8s.io/v1"


@pytest.fixture(params=["scheduler", "web"])
def connect(request, monkeypatch):
    """Given a kubeconfig, it makes a function that returns our user's name, or else the error."""
    monkeypatch.setattr(credentials, "PAUSE_SECONDS", 0.01)
    loop, clusters = IoLoop(), []

    def connect(kubeconfig):
        clusters.append(cluster := KubernetesCluster(kubeconfig and str(kubeconfig)))
        logs = KubernetesLogs(kubeconfig and str(kubeconfig))

        def who():
            with pytest.raises(ClusterError) as caught:
                if request.param == "web":
                    list(logs.read(POD, "main", None))
                else:
                    loop.submit(cluster.get_pod(POD)).result()
            found = re.search(r'User "(?:.*?:)?([\w-]+)" cannot', str(caught.value))
            assert found or caught.value.is_transient
            return found[1] if found else str(caught.value)

        return who

    yield connect
    for cluster in clusters:
        loop.submit(cluster.close()).result()
    loop.close()


@pytest.fixture
def token_of(kube):
    def token_of(name):
        kube.create(ACCOUNTS, {"metadata": {"name": name}})
        return kube.call("POST", f"{ACCOUNTS}/{name}/token", {"spec": {}})["status"]["token"]

    return token_of


def certificate_of(name):
    folder = Path(os.environ["CLUSTER_DIR"])
    made = run(
        *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"),
        *(
            "-subj",
            f"/CN={name}",
            "-CA",
            folder / "client-ca.crt",
            "-CAkey",
            folder / "sa.key",
            "-keyout",
            "-",
        ),
    )
    key, start, rest = made.stdout.partition("-----BEGIN CERTIFICATE")
    return {"clientCertificateData": start + rest, "clientKeyData": key}


class Plugin:
    """It prints what the test last put beside its kubeconfig."""

    def __init__(self, folder, script="cat answer"):
        self.folder = folder
        (folder / "plugin").write_text(f'#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" >>"$RUNS"\n{script}\n')
        (folder / "plugin").chmod(0o700)
        entry = {"apiVersion": VERSION, "command": "./plugin", "env": [{"name": "RUNS", "value": "runs"}]}
        self.config = write_kubeconfig(folder / "kubeconfig", exec=entry | {"provideClusterInfo": True})

    def give(self, seconds=None, **status):
        if seconds:
            status["expirationTimestamp"] = (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
        answer = {"apiVersion": VERSION, "kind": "ExecCredential", "status": status}
        (self.folder / "answer").write_text(json.dumps(answer))

    @property
    def runs(self):
        return [json.loads(line) for line in (self.folder / "runs").read_text().splitlines()]


def becomes(who, name):
    return eventually(who, lambda found: found == name)


@pytest.mark.parametrize("in_a_pod", [True, False])
def test_a_token_file_is_read_again(connect, token_of, tmp_path, monkeypatch, in_a_pod):
    monkeypatch.setattr(credentials, "REREAD_SECONDS", 0.01)
    (file := tmp_path / "token").write_text(token_of("first") + "\n")
    address = urlsplit(os.environ["KUBE_URL"])
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", address.hostname)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(address.port))
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(file))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", os.environ["KUBE_CA"])
    who = connect(None if in_a_pod else write_kubeconfig(tmp_path / "kubeconfig", tokenFile="token"))
    assert who() == "first"
    file.write_text(token_of("second"))
    becomes(who, "second")


@pytest.mark.parametrize("kind", ["token", "certificate"])
def test_what_a_plugin_gave_is_renewed_when_it_expires(connect, token_of, tmp_path, kind):
    issue = certificate_of if kind == "certificate" else lambda name: {"token": token_of(name)}
    plugin = Plugin(tmp_path)
    who = connect(plugin.config)
    plugin.give(**issue("first"), seconds=0.2)
    assert who() == "first"
    plugin.give(**issue("second"), seconds=3600)
    becomes(who, "second")


def test_a_plugin_is_run_again_after_a_401_and_not_before(connect, token_of, tmp_path, monkeypatch):
    plugin = Plugin(tmp_path)
    plugin.give(token="revoked")
    who = connect(plugin.config)
    assert who() == "Unauthorized"
    plugin.give(token=token_of("second"))
    monkeypatch.setattr(credentials, "REREAD_SECONDS", 0)
    monkeypatch.setattr(credentials, "PAUSE_SECONDS", 0)
    becomes(who, "second")
    assert {who() for _ in range(5)} == {"second"}
    first, _ = plugin.runs
    authority = base64.b64decode(first["spec"]["cluster"]["certificate-authority-data"])
    assert authority == Path(os.environ["KUBE_CA"]).read_bytes()


def test_a_failing_plugin_is_named_and_costs_nothing_while_the_old_token_is_good(
    connect, token_of, tmp_path, caplog
):
    plugin = Plugin(tmp_path)
    who = connect(plugin.config)
    assert "the exec plugin ./plugin failed: exit status 1: cat: answer" in who()
    plugin.give(token=token_of("first"), seconds=0.2)
    becomes(who, "first")
    (tmp_path / "answer").write_text("a secret, but no JSON")
    eventually(lambda: (who(), "did not print an ExecCredential" in caplog.text), lambda both: both[1])
    assert who() == "first"
    assert "a secret" not in caplog.text


def test_a_plugin_that_hangs_is_given_up(connect, tmp_path, monkeypatch):
    monkeypatch.setattr(exec_plugin, "TIME_LIMIT_SECONDS", 0.1)
    assert "it gave no answer in 0.1 s" in connect(Plugin(tmp_path, "exec sleep 600").config)()


def test_a_change_of_the_kubeconfig_does_not_move_a_running_process(connect, token_of, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "REREAD_SECONDS", 0)
    monkeypatch.setattr(credentials, "PAUSE_SECONDS", 0)
    who = connect(write_kubeconfig(tmp_path / "kubeconfig", token=token_of("first")))
    write_kubeconfig(tmp_path / "kubeconfig", token=token_of("second"))
    assert [who(), who()] == ["first", "first"]
