"""How Batchyard connects to other services: through which proxy, and trusting which certificate."""

import os
import socket
import subprocess
import sys

import pytest

from batchyard.cluster.interface import ClusterError, PodRef
from batchyard.cluster.kubernetes.backend import KubernetesCluster
from batchyard.cluster.kubernetes.credentials import Credentials
from batchyard.cluster.kubernetes.logs import KubernetesLogs
from batchyard.core.io_loop import IoLoop
from tests.support.chart import run
from tests.support.server import clean_environment
from tests.support.waiting import eventually

KUBECONFIG = """
current-context: it
clusters: [{{name: it, cluster: {{server: "{server}"{more}}}}}]
users: [{{name: it, user: {{token: any}}}}]
contexts: [{{name: it, context: {{cluster: it, user: it}}}}]
"""


@pytest.fixture
def closed_port(monkeypatch):
    """Of this test's own. It is the environment's proxy."""
    for name in [each for each in os.environ if each.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HTTPS_PROXY", address := f"http://127.0.0.1:{held.getsockname()[1]}")
        yield address


def test_no_proxy_is_read_as_it_is_written_for_kubectl(closed_port, monkeypatch, tmp_path):
    def proxy_of(server, no_proxy, more=""):
        monkeypatch.setenv("NO_PROXY", no_proxy)
        (file := tmp_path / "config").write_text(KUBECONFIG.format(server=server, more=more))
        return Credentials(str(file)).proxy

    for server, covering, others in (
        (
            "https://api.corp.example:6443",
            [
                "*",
                "a, *",
                "API.corp.example",
                "corp.example",
                ".corp.example",
                "*.example",
                "x:y,example:6443",
            ],
            ["", ",", ".", "orp.example", "corp.example:443", "api.corp", "10.0.0.0/8", "["],
        ),
        ("https://192.0.2.1", ["192.0.2.1", "192.0.2.0/24", "192.0.2.1:443"], ["192.0.2.10", "::/0"]),
        ("https://[2001:db8::1]:443", ["2001:db8::/32", "2001:db8::1", "[2001:db8::1]:443"], ["2001:db8::2"]),
    ):
        assert {each: proxy_of(server, each) for each in covering} == dict.fromkeys(covering)
        assert {each: proxy_of(server, each) for each in others} == dict.fromkeys(others, closed_port)
    assert proxy_of("http://api.example", "") is None
    assert proxy_of("https://api.example", "*", ', proxy-url: "http://own.example"') == "http://own.example"
    monkeypatch.setenv("HTTPS_PROXY", "proxy.example:3128")
    assert proxy_of("https://api.example", "") == "http://proxy.example:3128"


@pytest.mark.apiserver
def test_an_api_server_in_no_proxy_is_reached_directly(kube, closed_port, monkeypatch):
    loop, pod = IoLoop(), PodRef("default", "absent")

    def statuses():
        cluster = KubernetesCluster(kube.config)
        with pytest.raises(ClusterError) as of_logs:
            list(KubernetesLogs(kube.config).read(pod, "main", None))
        error = loop.submit(cluster.get_pod(pod)).exception()
        loop.submit(cluster.close()).result()
        return of_logs.value.status, error.status if error else 404

    try:
        assert statuses() == (0, 0)
        monkeypatch.setenv("NO_PROXY", "localhost,127.0.0.0/8")
        assert statuses() == (404, 404)
    finally:
        loop.close()


CONNECT = """
import sys
from batchyard.core.celery import app
for url in (None, *sys.argv[1:]):
    try:
        app.connection_for_write(url).default_channel.client.ping()
        print("connected")
    except Exception as error:
        print("untrusted" if "CERTIFICATE_VERIFY_FAILED" in str(error) else repr(error))
"""


@pytest.mark.postgres
def test_rediss_checks_the_certificate_and_its_name(tmp_path):
    certificate, key = tmp_path / "certificate", tmp_path / "key"
    run(
        *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"),
        *(
            "-subj",
            "/CN=redis",
            "-addext",
            "subjectAltName=IP:127.0.0.1",
            "-keyout",
            key,
            "-out",
            certificate,
        ),
    )
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = str(spare.getsockname()[1])
    url, trusted, log = f"rediss://127.0.0.1:{port}/0", f"?ssl_ca_certs={certificate}", tmp_path / "log"
    log.touch()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", "0", "--tls-port", port, "--logfile", log]
    command += ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    others = [url + trusted, f"rediss://localhost:{port}/0{trusted}", f"{url}?ssl_check_hostname=true"]
    environment = clean_environment() | {"BATCHYARD_STATE": str(tmp_path), "BATCHYARD_BROKER_URL": url}
    environment |= {"BATCHYARD_SECRET_KEY": "for tests", "DJANGO_SETTINGS_MODULE": "batchyard.settings"}
    with subprocess.Popen(command, cwd=tmp_path) as redis:
        try:
            eventually(lambda: "Ready to accept" in log.read_text())
            done = subprocess.run(
                [sys.executable, "-c", CONNECT, *others], env=environment, capture_output=True, text=True
            )
        finally:
            redis.kill()
    assert done.stdout.splitlines() == ["untrusted", "connected", "untrusted", "untrusted"], done.stderr
