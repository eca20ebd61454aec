import hmac
import json
import socket
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from batchyard.config.file import load_configuration
from batchyard.core.errors import Invalid
from batchyard.webhooks import deliveries, dispatcher
from batchyard.webhooks.models import Delivery
from tests.support.flows import end_job
from tests.support.manifests import flow, job, queue, step
from tests.support.receiver import SECRET, receiving
from tests.support.waiting import eventually


@pytest.fixture
def receiver():
    with receiving() as receiver:
        yield receiver


@pytest.fixture
def configure(settings, tmp_path, monkeypatch):
    monkeypatch.setenv("WEBHOOK_SECRET", SECRET)

    def configure(*webhooks):
        (file := tmp_path / "config.yaml").write_text(json.dumps({"webhooks": webhooks}))
        settings.CONFIG_FILE = str(file)
        return load_configuration(str(file)).webhooks

    return configure


@pytest.fixture
def deliver(transactional_db, monkeypatch):
    """Starts one more worker's courier."""
    monkeypatch.setattr(dispatcher, "_POLL_SECONDS", 0.02)
    couriers = []

    def deliver(webhooks):
        couriers.append(dispatcher.WebhookDispatcher(webhooks))
        couriers[-1].start()
        return couriers[-1]

    yield deliver
    for each in couriers:
        each.stop()


def listed(api, query=""):
    return api.get(f"webhook-deliveries/?{query}")["results"]


def test_an_ending_arrives_signed_and_says_what_the_api_says(deliver, configure, receiver, api):
    deliver(configure(receiver.webhook()))
    end_job(job_id := api.submit(job()), code=3)
    [stored] = eventually(lambda: listed(api, "state=Delivered"))
    [request] = receiver.requests
    signed = f"{request.headers['Batchyard-Timestamp']}.".encode() + request.body
    assert (
        request.headers["Batchyard-Signature"]
        == f"sha256={hmac.digest(SECRET.encode(), signed, 'sha256').hex()}"
    )
    assert request.headers["Batchyard-Delivery"] == request.json["id"] == stored["id"]
    assert request.headers["Batchyard-Event"] == request.json["event"] == "job.failed"
    assert request.json["job"].items() <= (api.job(job_id) | {"labels": {}}).items()
    assert (stored["body"], stored["attempts"], request.json["job"]["exitCode"]) == (request.json, 1, 3)


def test_a_webhook_gets_only_its_events_and_its_queues(configure, receiver, desk, api):
    configure(
        receiver.webhook("all"),
        receiver.webhook("org", queues=["org"]),
        receiver.webhook("flows", events=["flow.completed"]),
    )
    api.apply(queue("org"), queue("team", parent="org"))
    api.command(api.submit(job("suspended", queue="team")), "suspend")
    api.cancel(cancelled := api.submit(job("cancelled", queue="team")))
    api.ok("DELETE", f"jobs/{cancelled}/", status=204)
    desk.start(flow(step("a"))).finish("a", code=1).command("retry")
    desk.finish("a")
    events = {
        name: [each["event"] for each in listed(api, f"webhook={name}")][::-1]
        for name in ("all", "org", "flows")
    }
    assert events == {
        "all": ["job.terminated", "job.failed", "flow.failed", "job.completed", "flow.completed"],
        "org": ["job.terminated"],
        "flows": ["flow.completed"],
    }
    assert listed(api, "webhook=flows")[0]["body"]["flow"].items() <= desk.flow.items()


def test_an_ending_that_is_rolled_back_is_not_told(configure, receiver, api):
    configure(receiver.webhook())
    job_id = api.submit(job())
    with transaction.atomic():
        end_job(job_id)
        assert len(listed(api)) == 1
        transaction.set_rollback(True)
    assert listed(api) == []


def test_without_webhooks_an_ending_asks_nothing_more_of_the_database(api):
    job_id = api.submit(job())
    with CaptureQueriesContext(connection) as queries:
        end_job(job_id)
    assert not [each for each in queries if "webhooks_" in each["sql"] or "queues_" in each["sql"]]


def test_a_redirect_is_retried_then_fails_and_an_admin_starts_it_again(
    deliver, configure, receiver, api, monkeypatch
):
    monkeypatch.setattr(deliveries, "BACKOFF_SECONDS", (0, 0))
    receiver.status = 307
    deliver(configure(receiver.webhook()))
    end_job(api.submit(job()))
    [failed] = eventually(lambda: listed(api, "state=Failed"))
    assert (failed["attempts"], failed["error"]) == (3, "the answer was 307, and redirects are not followed")
    receiver.status = 200
    assert api.ok("POST", "webhook-deliveries/retry/?webhook=other") == {"retried": 0}
    assert api.ok("POST", "webhook-deliveries/retry/") == {"retried": 1}
    eventually(lambda: listed(api, "state=Delivered"))
    assert [(each.path, each.json["id"]) for each in receiver.requests] == [("/all", failed["id"])] * 4


def test_a_slow_or_absent_receiver_is_told_of_without_its_url(deliver, configure, receiver, api):
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))  # ours, and not listening
        absent = receiver.webhook("absent", url=f"http://127.0.0.1:{nobody.getsockname()[1]}/private")
        deliver(configure(receiver.webhook("slow", timeout="100ms"), absent))
        end_job(api.submit(job()))
        refused, slow = eventually(
            lambda: listed(api, "state=Pending"), lambda rows: all(each["error"] for each in rows)
        )
    assert slow["error"] == "there was no answer within 0.1 s"
    assert "Cannot connect" in refused["error"] and "private" not in refused["error"]


def test_racing_workers_send_each_once_while_another_receiver_hangs(deliver, configure, receiver, api):
    webhooks = configure(receiver.webhook("slow", timeout=60), receiver.webhook())
    jobs = api.apply(*(job(f"j{number}") for number in range(40)))
    for each in jobs:
        end_job(each)
    couriers = [deliver(webhooks) for _ in range(3)]
    eventually(lambda: len(listed(api, "state=Delivered")) == 40)
    assert len(receiver.at("slow")) <= 3 * 8
    receiver.released.set()
    eventually(lambda: not listed(api, "state=Pending"))
    for name in ("all", "slow"):
        assert sorted(each.json["job"]["id"] for each in receiver.at(name)) == sorted(jobs)
    assert [each.fault() for each in couriers] == [""] * 3
    couriers[0].stop()
    assert "died" in couriers[0].fault()


def test_a_dead_workers_delivery_is_taken_over_and_its_late_word_changes_nothing(
    configure, receiver, desk, api
):
    [webhook] = configure(receiver.webhook())
    end_job(api.submit(job()))
    [first] = deliveries.claim(webhook, 8)
    desk.wait(39)
    assert deliveries.claim(webhook, 8) == []
    desk.wait(1)
    [second] = deliveries.claim(webhook, 8)
    deliveries.record(second, "")
    deliveries.record(first, "too late")
    assert [(each["state"], each["error"]) for each in listed(api)] == [("Delivered", "")]


def test_attempts_go_on_for_about_a_day(configure, receiver, api, monkeypatch):
    [webhook] = configure(receiver.webhook())
    end_job(api.submit(job()))
    while due_at := Delivery.objects.get().due_at:
        monkeypatch.setattr(timezone, "now", lambda: due_at)
        deliveries.record(*deliveries.claim(webhook, 1), "no")
    row = Delivery.objects.get()
    assert (row.state, row.attempts, round((row.attempted_at - row.created_at) / timedelta(hours=1))) == (
        "Failed",
        11,
        24,
    )


def test_old_deliveries_are_tidied(configure, receiver, desk, api, settings):
    webhooks = configure(receiver.webhook(), receiver.webhook("removed"))
    end_job(api.submit(job()))
    deliveries.record(*deliveries.claim(webhooks[0], 1), "")
    settings.CONFIG_FILE = None

    def states_after(days):
        desk.wait(days * 86_400)
        deliveries.tidy_deliveries()
        return [each["state"] for each in listed(api)]

    assert [states_after(days) for days in (0, 2, 99)] == [
        ["Pending", "Delivered"],
        ["Failed", "Delivered"],
        ["Failed"],
    ]
    settings.HISTORY_DAYS = 100
    assert states_after(0) == []


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"url": "ftp://user:password@127.0.0.1/"}, "url: must be an http:// or https:// URL with a host$"),
        ({"url": "http://127.0.0.1:port/"}, "url: must be an http://"),
        ({"secretEnv": None}, "needs either secretEnv or secretFile"),
        ({"secretEnv": "NOT_SET"}, "secretEnv: NOT_SET must hold a secret of at least 16 characters"),
        ({"secretEnv": None, "secretFile": "missing"}, "secretFile: missing cannot be read"),
        ({"events": ["job.done"]}, r"events\[0\]: must be one of job.completed"),
        ({"queues": []}, "queues: must not be empty"),
        ({"timeout": "5m"}, "timeout: must be above 0 and at most 60"),
        ({"name": "all"}, "duplicate webhook name"),
    ],
)
def test_a_bad_webhook_is_named_at_start(configure, receiver, fields, cause):
    with pytest.raises(Invalid, match=rf"config.yaml:1: webhooks\[1\].*{cause}"):
        dispatcher.WebhookDispatcher(configure(receiver.webhook(), receiver.webhook("second") | fields))


def test_a_secret_file_can_be_replaced(configure, receiver, tmp_path):
    [webhook] = configure(receiver.webhook(secretEnv=None, secretFile=str(tmp_path / "secret")))
    for secret in (SECRET, SECRET.upper()):
        (tmp_path / "secret").write_text(f"{secret}\n")
        assert webhook.secret() == secret.encode()
