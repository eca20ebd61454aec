"""The SDK as a program uses it, against a real web server."""

import subprocess
import sys
from datetime import datetime

import pytest

from batchyard.accounts.models import StoredAnswer, Token
from batchyard.jobs.models import Job as JobRow
from batchyard_client import Client, Conflict, Invalid, NotFound, TimedOut, Unauthorized, Unavailable
from batchyard_client.connections import Disconnected
from batchyard_client.transport import Transport
from batchyard_jobflow.models import Flow as FlowRow
from tests.support.manifests import flow, job, step


@pytest.fixture
def client(web, api):
    with Client(web.url, api.token) as client:
        yield client


@pytest.fixture
def lost_answers(monkeypatch):
    """Each write is carried out, and its first answer never arrives."""
    request, seen = Transport._request, set()

    def lossy(self, method, path, body, headers, timeout):
        response = request(self, method, path, body, headers, timeout)
        if method != "GET" and (key := headers.get("Idempotency-Key", path)) not in seen:
            seen.add(key)
            response.close()
            raise Disconnected("the answer was lost")
        return response

    monkeypatch.setattr(Transport, "_request", lossy)


def test_a_job_is_typed_and_lists_page_by_themselves(client, monkeypatch):
    monkeypatch.setattr("batchyard_client.resource._PAGE_SIZE", 2)
    first, *_ = client.jobs.submit_all(job(f"job-{number}") for number in range(5))
    assert (first.phase, first.exit_code, type(first.submitted_at)) == ("Pending", None, datetime)
    assert [each.name for each in client.jobs.list()] == [f"job-{number}" for number in (4, 3, 2, 1, 0)]
    with pytest.raises(TimedOut):
        client.jobs.wait(first, timeout=0.1)
    client.jobs.cancel("job-0")
    assert client.jobs.wait(first).phase == "Terminated"


def test_errors_are_raised_by_class_with_a_code_and_a_place(client, web):
    client.jobs.submit(job("taken"))
    with pytest.raises(Conflict) as taken:
        client.jobs.submit(job("taken"))
    assert taken.value.code == "NameInUse"
    with pytest.raises(Invalid) as invalid:
        client.jobs.submit(job(replicas=-1))
    assert invalid.value.problems[0].field == "spec.tasks[0].replicas"
    with pytest.raises(NotFound):
        client.jobs.get("absent")
    with pytest.raises(Unauthorized):
        Client(web.url, "wrong").me()


def test_a_write_whose_answer_is_lost_acts_once(client, lost_answers):
    generated = job() | {"metadata": {"generateName": "job-"}}
    submitted = client.jobs.submit(generated)
    client.manifests.apply([generated])
    client.jobs.clone(submitted)
    [outcome] = client.jobs.bulk("clone", id=[submitted.id])
    assert (JobRow.objects.count(), outcome.error) == (4, "")
    client.flows.clone(client.flows.submit(flow(step("a"))))
    assert FlowRow.objects.count() == 2
    client.jobs.delete(submitted)
    issued = client.tokens.create("mine")
    assert Token.objects.filter(name="mine").count() == 1
    assert Client(client.server.url, issued.token).me().username == "admin"
    assert not any(issued.token.encode() in bytes(each.content) for each in StoredAnswer.objects.all())


def test_a_key_cannot_be_used_for_another_request(api):
    first, second, key = api.submit(job("a")), api.submit(job("b")), {"Idempotency-Key": "key"}
    api.ok("POST", f"jobs/{first}/cancel/", headers=key)
    assert api.send("POST", f"jobs/{second}/cancel/", headers=key).json["code"] == "IdempotencyKeyReused"
    assert api.job(second)["phase"] == "Pending"


def test_a_server_that_is_not_there_is_named(web, api):
    web.close()
    with pytest.raises(Unavailable, match=f"{web.url} cannot be reached: Connection refused"):
        Client(web.url, api.token, retry_seconds=0).me()


def test_the_commands_load_nothing_of_the_server():
    script = (
        "import sys; from batchyard_client.commands import main; "
        "main.make_app({})(['--help'], standalone_mode=False); "
        "sys.exit(' '.join({'django', 'batchyard', 'batchyard_scheduler', 'numpy'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)
