"""The parts as an operator runs them: each by itself, configured by the environment."""

import json
import socket
import subprocess
import sys
from contextlib import ExitStack, closing

import psycopg
import pytest
import urllib3

from tests.support.api import Api
from tests.support.manifests import job
from tests.support.receiver import SECRET, receiving
from tests.support.server import BATCHYARD
from tests.support.waiting import eventually

PRODUCTION = {
    "BATCHYARD_PRODUCTION": "true",
    "BATCHYARD_SECRET_KEY": "a key that is only for these tests, and long enough for Django's check",
    "BATCHYARD_PUBLIC_URL": "https://yard.example.com",
}


class Part:
    def __init__(self, server, name, **environment):
        with socket.create_server(("127.0.0.1", 0)) as spare:
            address = f"127.0.0.1:{spare.getsockname()[1]}"
        self.url, self.log = f"http://{address}", server.folder / f"{name}-{address}"
        command = [*BATCHYARD, "serve", name, "--bind" if name == "web" else "--health", address]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command, env=server.environment | environment, stdout=log, stderr=log
            )

    def get(self, path, **headers):
        return urllib3.request("GET", self.url + path, headers=headers, retries=False, timeout=30)

    def probes(self):
        try:
            return [self.get(path, Host="anything").data.decode().strip() for path in ("/healthz", "/readyz")]
        except urllib3.exceptions.NewConnectionError:
            assert self.process.poll() is None, self.log.read_text()
            return ["", ""]

    def is_alive_and_says(self, readiness):
        return eventually(self.probes, lambda probes: readiness in probes[1], 60)[0] == "ok"

    def close(self):
        self.process.kill()
        self.process.wait()


def test_production_refuses_to_start_without_its_three_settings(server):
    refused = server.run("serve", "web", BATCHYARD_PRODUCTION="true", BATCHYARD_BROKER_URL="")
    assert (refused.returncode, len(refused.stderr.splitlines())) == (1, 1)
    assert (
        "BATCHYARD_SECRET_KEY and" in refused.stderr and "BATCHYARD_BROKER_URL must be set" in refused.stderr
    )
    assert not server.state.exists()


@pytest.mark.postgres
def test_production_passes_djangos_check(server):
    result = server.run("manage", "check", "--deploy", "--fail-level", "WARNING", **PRODUCTION)
    assert (result.returncode, result.stderr) == (0, "")
    assert "no issues (0 silenced)" in result.stdout


def test_the_url_overrides_libpqs_options():
    from batchyard.settings import _database

    options = _database("postgresql://127.0.0.1/name?keepalives_idle=60")["OPTIONS"]
    assert (options["keepalives_idle"], options["tcp_user_timeout"]) == (60, 15_000)


def test_a_crash_and_a_warning_are_json_too(server):
    script = """
import logging.config, threading, warnings
from batchyard import settings
from batchyard.core import process_log
logging.config.dictConfig(settings.LOGGING)
process_log.log_what_python_would_print()
warnings.warn("two\\nlines")
(thread := threading.Thread(target=lambda: 1 / 0)).start()
thread.join()
raise KeyError
"""
    environment = server.environment | {"BATCHYARD_LOG_FORMAT": "json"}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    warning, in_thread, in_main = map(json.loads, result.stderr.splitlines())
    assert (warning["level"], "two\nlines" in warning["message"]) == ("warning", True)
    assert "ZeroDivisionError" in in_thread["traceback"] and "KeyError" in in_main["traceback"]


@pytest.mark.postgres
def test_the_parts_tell_how_they_are_through_a_migration_and_outages(server):
    with ExitStack() as stack:
        receiver, nobody = stack.enter_context(receiving()), stack.enter_context(socket.socket())
        nobody.bind(("127.0.0.1", 0))  # ours, and not listening
        no_broker = {"BATCHYARD_BROKER_URL": f"redis://127.0.0.1:{nobody.getsockname()[1]}/0"}
        config = server.file("config.yaml", {"webhooks": [receiver.webhook()]})
        server.environment |= PRODUCTION | {"BATCHYARD_CONFIG": str(config)}
        parts = web, scheduler, cut_off, worker = [
            stack.enter_context(closing(Part(server, name, **environment)))
            for name, environment in [
                ("web", no_broker),
                ("scheduler", no_broker),
                ("worker", no_broker | {"WEBHOOK_SECRET": SECRET}),
                ("worker", {"BATCHYARD_CONFIG": ""}),
            ]
        ]
        assert all(each.is_alive_and_says("run `batchyard manage migrate`") for each in parts)
        assert server.run("manage", "migrate").returncode == 0
        assert all(each.is_alive_and_says("ok") for each in (web, scheduler, worker))
        assert cut_off.is_alive_and_says("the broker cannot be reached")

        assert web.get("/login/").headers["Location"] == "https://yard.example.com/login/"
        assert (
            "max-age"
            in web.get("/login/", **{"X-Forwarded-Proto": "https"}).headers["Strict-Transport-Security"]
        )
        api = Api(server.run("manage", "create_token", "admin", "--admin").stdout.strip(), web.url)

        cluster, _, name = server.environment["BATCHYARD_DATABASE_URL"].rpartition("/")
        with psycopg.connect(f"{cluster}/postgres", autocommit=True) as database:
            database.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            database.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name]
            )
            assert all(each.is_alive_and_says("the database cannot be reached") for each in parts)
            database.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        assert all(each.is_alive_and_says("ok") for each in (web, scheduler, worker))
        job_id = api.submit(job())
        assert eventually(lambda: receiver.requests)[0].json["job"]["id"] == job_id

        with socket.create_connection(("127.0.0.1", int(web.url.rpartition(":")[2]))) as client:
            client.sendall(b"GET / HTTP/1.1\r\nnot a header\r\n\r\n")
            assert b" 400 " in client.recv(100)
        for each in parts:
            each.process.terminate()
        assert [each.process.wait(60) for each in parts] == [0] * 4
    entries = [json.loads(line) for each in parts for line in each.log.read_text().splitlines()]
    assert {"batchyard", "celery"} <= {each["logger"].partition(".")[0] for each in entries}
    assert any(each["message"].startswith("a request was not valid HTTP") for each in entries)
