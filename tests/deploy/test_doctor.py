"""test_release.py has the case in which all is well."""

import socket
from contextlib import contextmanager

import pytest
import redis

from batchyard.doctor.examination import examine
from batchyard.doctor.findings import Level
from batchyard.leadership import lease
from tests.support import chart
from tests.support.manifests import queue


@contextmanager
def refusing_address():
    with socket.socket() as held:  # bound, and not listening
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def about(subject, level):
    return [f"{each.message} / {each.remedy}" for each in examine() if each[:2] == (level, subject)]


def test_a_bad_setting_is_named(server):
    done = server.run("doctor", BATCHYARD_LEASE_SECONDS="soon")
    assert done.returncode == 1
    assert done.stdout.startswith("FAULT    settings     BATCHYARD_LEASE_SECONDS must be a number")


def test_every_fault_is_told_at_once_and_no_password(server):
    server.state.mkdir()
    (server.state / "logs").write_text("a file, where the folder should be")
    with refusing_address() as address:
        done = server.run(
            "doctor",
            "--kubeconfig=missing",
            BATCHYARD_DATABASE_URL=f"postgresql://user:hush@{address}/name",
            BATCHYARD_BROKER_URL=f"redis://:hush@{address}/0",
        )
    assert (done.returncode, done.stderr) == (1, "")
    faults = [line[9:21].strip() for line in done.stdout.splitlines() if line.startswith("FAULT")]
    assert faults == ["database", "broker", "log storage", "cluster"]
    assert "BATCHYARD_BROKER_URL" in done.stdout and "hush" not in done.stdout


@pytest.mark.postgres
def test_missing_migrations_and_a_missing_worker_are_faults(server):
    url = server.environment["BATCHYARD_BROKER_URL"].rpartition("/")[0] + "/8"
    with redis.Redis.from_url(url) as broker:
        broker.lpush("batchyard", *["{}"] * 100)
        done = server.run("doctor", BATCHYARD_BROKER_URL=url)
        broker.delete("batchyard")
    assert done.returncode == 1
    assert "Run `batchyard manage migrate`." in done.stdout
    assert "100 messages wait for a worker" in done.stdout


def test_a_scheduler_must_lead_and_be_able_to_schedule(db):
    [fault] = about("scheduler", Level.FAULT)
    assert fault.startswith("none leads / Start one")
    lease.renew(epoch := lease.acquire("one"), "the cluster's nodes cannot be watched")
    [fault] = about("scheduler", Level.FAULT)
    assert fault.startswith("one leads, but the cluster's nodes cannot be watched")
    lease.renew(epoch, "")
    assert about("scheduler", Level.FAULT) == []


@pytest.mark.apiserver
def test_missing_rights_are_named_with_the_value_that_gives_them(api, settings):
    settings.CLUSTER, settings.KUBECONFIG = (
        "kubernetes",
        chart.install_account("sparing", volumes=False).config,
    )
    assert about("rights", Level.FAULT) == []
    assert "for volumes: the chart's rbac.volumes would give them / " in about("rights", Level.OFF)

    api.apply(queue("team", access={"namespaces": ["kube-public", "absent", "*"]}))
    [fault] = about("namespaces", Level.FAULT)
    assert fault.startswith("a queue allows the namespace absent, which does not exist / Create it")
    settings.PROMETHEUS_URL = "http://127.0.0.1/never-asked"
    namespace, utilisation = about("rights", Level.FAULT)
    assert "kube-public, where it may not create, get, patch, delete pods; create pods/binding" in namespace
    assert "add kube-public to rbac.jobNamespaces" in namespace
    assert "may not patch nodes cluster-wide" in utilisation and "rbac.utilisation=true" in utilisation
    [warning] = about("rights", Level.WARNING)
    assert "allows any namespace" in warning


@pytest.mark.apiserver
def test_a_refused_token_is_told_from_a_server_that_is_away(db, settings, tmp_path):
    settings.CLUSTER = "kubernetes"
    settings.KUBECONFIG = str(chart.write_kubeconfig(tmp_path / "stale", token="stale"))
    [fault] = about("cluster", Level.FAULT)
    assert fault.startswith("it does not let us in: Unauthorized")
    with refusing_address() as address:
        settings.KUBECONFIG = str(chart.write_kubeconfig(tmp_path / "away", f"https://{address}"))
        [fault] = about("cluster", Level.FAULT)
    assert fault.startswith("the API server cannot be reached")
