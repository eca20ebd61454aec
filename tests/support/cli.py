"""The SDK and the client commands, against the API in this process."""

import io
import json
import shlex

import pytest
from django.test import Client as DjangoClient
from typer.testing import CliRunner

from batchyard.cli.main import app
from batchyard.core.errors import ApiError
from batchyard_client import Client
from batchyard_client.connections import Response
from batchyard_client.transport import Transport
from tests.support.api import chunks_of


class _Body(io.RawIOBase):
    def __init__(self, chunks):
        self._chunks, self._rest = chunks, b""

    def readable(self):
        return True

    def readinto(self, buffer):
        data = self._rest or next(filter(None, self._chunks), b"")
        buffer[: len(data)], self._rest = data[: len(buffer)], data[len(buffer) :]
        return len(data) - len(self._rest)

    def close(self):
        self._chunks.close()
        super().close()


def _request_in_process(self, method, path, body, headers, timeout):
    headers = dict(headers)
    if hasattr(body, "read"):
        body.seek(0)
        body = body.read()
    reply = DjangoClient().generic(method, path, body or b"", headers.pop("Content-Type"), headers=headers)
    return Response(reply.status_code, reply.headers, _Body(chunks_of(reply)))


@pytest.fixture
def sdk(api, monkeypatch):
    """The site admin's client. `Client(sdk.server.url, other.token)` is another user's."""
    monkeypatch.setattr(Transport, "_request", _request_in_process)
    return Client("http://testserver", api.token)


@pytest.fixture
def cli(api, sdk):
    """Runs a command line, as the site admin or `by` another. A list as `stdin` is sent as JSON."""

    def run(line, stdin=None, by=api, status=0):
        runner = CliRunner(env={"BATCHYARD_URL": "http://testserver", "BATCHYARD_TOKEN": by.token})
        result = runner.invoke(
            app, shlex.split(line), json.dumps(stdin) if isinstance(stdin, list) else stdin
        )
        if isinstance(result.exception, ApiError):  # `main` prints these
            assert status == 1, result.exception
            return str(result.exception)
        if result.exception and not isinstance(result.exception, SystemExit):
            raise result.exception
        assert result.exit_code == status, result.output
        return result.stdout or result.stderr

    return run
