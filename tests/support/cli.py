"""The client commands, against the API in this process."""

import json
import shlex
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from django.test import Client as DjangoClient
from typer.testing import CliRunner

from batchyard.cli.client import Client
from batchyard.cli.main import app
from batchyard.core.errors import ApiError


@pytest.fixture
def cli(api, monkeypatch):
    """Runs a command line, as the site admin or `by` another. A list as `stdin` is sent as JSON."""

    def request(self, method, url, body, headers, timeout):
        parts, headers = urlsplit(url), dict(headers)
        path, media_type = f"{parts.path}?{parts.query}", headers.pop("Content-Type")
        reply = DjangoClient().generic(method, path, body or b"", media_type, headers=headers)
        chunks = iter([content := reply.getvalue(), b""])
        return SimpleNamespace(
            status=reply.status_code, read=lambda: content, read1=lambda size: next(chunks)
        )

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

    monkeypatch.setattr(Client, "_request", request)
    return run
