"""The SDK and the client commands, against the API in this process."""

import json
import shlex
from io import BytesIO
from urllib.parse import urlsplit

import pytest
import urllib3
from django.test import Client as DjangoClient
from typer.testing import CliRunner

from batchyard.cli.main import app
from batchyard.core.errors import ApiError
from batchyard_client import Client
from batchyard_client.transport import Transport


def _request_in_process(self, method, url, body, headers, timeout):
    parts, headers = urlsplit(url), dict(headers)
    path, media_type = f"{parts.path}?{parts.query}", headers.pop("Content-Type")
    content = body.read() if hasattr(body, "read") else body or b""
    reply = DjangoClient().generic(method, path, content, media_type, headers=headers)
    return urllib3.HTTPResponse(
        BytesIO(reply.getvalue()), dict(reply.headers), reply.status_code, preload_content=False
    )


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
