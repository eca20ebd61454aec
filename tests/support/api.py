"""The REST API as tests use it, in this process or over HTTP."""

import asyncio
import json
from typing import NamedTuple

import pytest
import urllib3
from django.test import Client

from batchyard.accounts.models import User
from batchyard.accounts.services import issue_token
from batchyard.api.streams import Stream
from tests.support.waiting import eventually


class Answer(NamedTuple):
    status: int
    content: bytes
    headers: dict

    @property
    def json(self):
        return json.loads(self.content)

    @property
    def refusal(self):
        return self.status, self.json["detail"]


def chunks_of(reply):
    """The body of an answer that Django's test client got. A stream runs only while it is being read."""
    if not isinstance(reply, Stream):
        yield reply.getvalue()
        return
    with asyncio.Runner() as runner:
        try:
            while (chunk := runner.run(_next_of(reply.chunks))) is not None:
                yield chunk
        finally:
            runner.run(reply.chunks.aclose())


async def _next_of(chunks):
    return await anext(chunks, None)


class Api:
    def __init__(self, token, url=None):
        self.token, self.url = token, url

    def send(self, method, path, body=None, headers=None):
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"} | (
            headers or {}
        )
        data = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
        if self.url:
            reply = urllib3.request(
                method, f"{self.url}/api/v1/{path}", body=data, headers=headers, timeout=120
            )
            return Answer(reply.status, reply.data, reply.headers)
        reply = Client().generic(
            method, f"/api/v1/{path}", data, headers.pop("Content-Type"), headers=headers
        )
        return Answer(reply.status_code, b"".join(chunks_of(reply)), reply.headers)

    def ok(self, method, path, body=None, status=200, headers=None):
        answer = self.send(method, path, body, headers)
        assert answer.status == status, answer.content
        return answer.json if answer.content else None

    def get(self, path):
        return self.ok("GET", path)

    def submit(self, manifest, **headers):
        return self.ok("POST", "jobs/", manifest, 201, headers)["id"]

    def apply(self, *manifests):
        """The ids of those that have one."""
        return [each["id"] for each in self.ok("POST", "apply/", list(manifests))["results"] if each["id"]]

    def allow(self, **access):
        """In the queue `default`."""
        self.ok("PATCH", "queues/default/", {"spec": {"access": access}})

    def job(self, job_id):
        return self.get(f"jobs/{job_id}/")

    def pods(self, job_id):
        return self.get(f"jobs/{job_id}/pods/")["results"]

    def events(self, job_id):
        return [each["type"] for each in self.get(f"jobs/{job_id}/events/")["results"]]

    def logs(self, job_id, query=""):
        answer = self.send("GET", f"jobs/{job_id}/logs/?{query}")
        assert answer.status == 200, answer.content
        return answer.content.decode()

    def command(self, job_id, command, status=200, **arguments):
        return self.ok("POST", f"jobs/{job_id}/{command}/", arguments, status)

    def cancel(self, job_id):
        return self.ok("POST", f"jobs/{job_id}/cancel/")

    def reaches(self, job_id, phase, seconds=60):
        job = eventually(
            lambda: self.job(job_id), lambda job: job["phase"] == phase or job["finishedAt"], seconds
        )
        assert job["phase"] == phase, job["message"]
        return job

    def flow(self, flow_id):
        return self.get(f"flows/{flow_id}/")

    def flow_ends(self, flow_id, seconds=90):
        return eventually(lambda: self.flow(flow_id), lambda flow: flow["finishedAt"], seconds)

    def waits(self, job_id, code):
        """Its reason, once that has this code."""
        return eventually(lambda: self.job(job_id), lambda job: job["reasonCode"] == code)["reason"]

    def prints(self, job_id, text):
        return eventually(lambda: self.logs(job_id), lambda logs: text in logs)


def api_for(username, admin=False):
    return Api(issue_token(User.objects.create(username=username, is_superuser=admin), "test"))


@pytest.fixture
def api(db):
    return api_for("admin", admin=True)


@pytest.fixture
def alice(db):
    return api_for("alice")


@pytest.fixture
def bob(db):
    return api_for("bob")
