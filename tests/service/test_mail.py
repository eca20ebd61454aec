"""Mail when work ends, through a real SMTP server."""

import socket
from email import message_from_bytes
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller

from batchyard.accounts.models import User
from batchyard.webhooks.dispatcher import WebhookDispatcher
from batchyard.webhooks.models import Delivery
from tests.support.manifests import flow, job, step
from tests.support.waiting import eventually


@pytest.fixture
def inbox(transactional_db, api, settings):
    received = []

    async def take(server, session, envelope):
        received.append(message_from_bytes(envelope.content))
        return "250 OK"

    with socket.create_server(("127.0.0.1", 0)) as probe:
        settings.EMAIL_HOST, settings.EMAIL_PORT = probe.getsockname()
    settings.EMAIL_BACKEND, settings.EMAIL_USE_TLS = "django.core.mail.backends.smtp.EmailBackend", False
    User.objects.update(email="admin@example.com")
    server = Controller(SimpleNamespace(handle_DATA=take), settings.EMAIL_HOST, settings.EMAIL_PORT)
    server.start()
    (dispatcher := WebhookDispatcher([])).start()
    yield received
    dispatcher.stop()
    server.stop()


def test_a_job_mails_as_it_asks_and_a_sweep_mails_once(inbox, desk):
    for name, wish in (("told", "end"), ("fine", "failure"), ("broken", "failure"), ("silent", None)):
        desk.api.submit(job(name, spec={"mail": wish}))
    desk.start(flow(step("main", forEach={"array": "0-2"}) | {"job": job(spec={"mail": "end"})["spec"]}))
    desk.finish("told", "fine", "0", "1").finish("broken", "silent", "2", code=1)
    assert Delivery.objects.count() == 3
    eventually(lambda: len(inbox) == 3)
    by_subject = {each["Subject"].removeprefix("[Batchyard] "): each for each in inbox}
    assert sorted(by_subject) == ["Job broken: Failed", "Job told: Completed", "Sweep flow: Failed"]
    assert "2 completed, 1 failed" in by_subject["Sweep flow: Failed"].get_payload()
    assert {each["To"] for each in inbox} == {"admin@example.com"}


def test_asking_where_no_mail_can_be_sent_gives_a_warning(api):
    [warning] = api.ok("POST", "jobs/", job(spec={"mail": "end"}), 201)["warnings"]
    assert "no mail will be sent" in warning
