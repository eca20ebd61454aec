import json
from types import SimpleNamespace

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from batchyard.api import rate_limit
from batchyard.core.errors import ApiError
from batchyard_client import transport
from tests.support.api import Api
from tests.support.manifests import job, queue
from tests.support.teams import pages_of


@pytest.fixture
def clock(settings, monkeypatch):
    """Two requests at once, and then one in five seconds."""
    settings.RATE_LIMIT = 0.2
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(rate_limit, "_buckets", rate_limit.Buckets())
    for module in (rate_limit, transport):
        monkeypatch.setattr(module, "time", clock)
    return clock


def test_a_user_over_the_limit_is_told_how_long_to_wait_and_others_go_on(clock, alice, bob):
    assert [alice.send("GET", "jobs/").status, pages_of("alice").get("/jobs/").status_code] == [200, 200]
    refused = alice.send("POST", "jobs/", job())
    assert refused.refusal == (429, "too many requests: the limit is 0.2 a second; try again in 5 s")
    assert (refused.headers["Retry-After"], len(refused.json["errors"])) == ("5", 1)
    page = pages_of("alice").get("/jobs/")
    assert (page.status_code, page["Retry-After"], bob.send("GET", "jobs/").status) == (429, "5", 200)
    clock.sleep(5)
    assert alice.get("jobs/")["results"] == []


def test_before_a_login_it_counts_by_address_and_spares_users_and_probes(clock, alice):
    statuses = [
        Client().get("/login/").status_code,
        *(Api("wrong").send("GET", "jobs/").status for _ in "12"),
    ]
    assert statuses == [200, 401, 429]
    assert [Client().get(path).status_code for path in ("/login/", "/healthz", "/readyz")] == [429, 200, 200]
    assert Client(REMOTE_ADDR="127.0.0.2").get("/login/").status_code == 200
    assert alice.send("GET", "jobs/").status == 200


def test_it_adds_no_query_and_zero_turns_it_off(alice, settings):
    browser, counts = pages_of("alice"), []
    for settings.RATE_LIMIT in (0, 0, 500):
        with CaptureQueriesContext(connection) as queries:
            assert browser.get("/jobs/").status_code == 200
        counts.append(len(queries))
        with CaptureQueriesContext(connection) as queries:
            alice.get("jobs/")
        counts.append(len(queries))
    assert counts[2:4] == counts[4:]


def test_the_default_allows_a_burst_and_then_hundreds_a_second(settings):
    buckets, times = rate_limit.Buckets(), [0] * 500 + [each / 400 for each in range(24_000)]
    assert not any(buckets.take("user", settings.RATE_LIMIT, now) for now in times)


def test_only_the_latest_callers_are_remembered():
    buckets = rate_limit.Buckets(most=2)
    assert [bool(buckets.take(caller, 0.1, 0)) for caller in "abacab"] == [
        False,
        False,
        True,
        False,
        True,
        False,
    ]


def test_the_client_waits_out_the_limit_but_not_a_full_queue(live_server, api, clock, settings):
    api.apply(queue("team", maxWaitingJobs=1), job(queue="team"))
    cli = transport.Transport(live_server.url, api.token)
    assert [len(cli.call("GET", "jobs/")["results"]) for _ in range(3)] == [1, 1, 1]
    assert clock.now == 10
    clock.sleep(10)
    with pytest.raises(ApiError, match="team"):
        cli.call("POST", "jobs/", json.dumps(job("second", queue="team")).encode())
    assert clock.now == 20
    settings.RATE_LIMIT = 0.001
    with pytest.raises(ApiError, match="too many requests"):
        [cli.call("GET", "jobs/") for _ in range(2)]
