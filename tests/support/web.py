"""The web server on a thread of the test's own process, for streams and WebSockets."""

import asyncio
import socket
import threading

import pytest
from django.core.handlers.wsgi import WSGIHandler
from django.db import connection

from batchyard.server.web import serving
from tests.support.api import Api


class Web:
    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._thread = None

    def over_http(self, api):
        return Api(api.token, self.url)

    def start(self):
        """Connections wait while it is stopped, as they do under `batchyard up`."""
        stopping = self._stopping = threading.Event()

        async def serve():
            async with serving(WSGIHandler(), [self._listener.dup()]):
                await asyncio.to_thread(stopping.wait)

        self._thread = threading.Thread(target=asyncio.run, args=[serve()], daemon=True)
        self._thread.start()

    def stop(self):
        self._stopping.set()
        self._thread.join(60)

    def close(self):
        self.stop()
        self._listener.close()


@pytest.fixture
def web(transactional_db, monkeypatch, settings):
    settings.ALLOWED_HOSTS = [*settings.ALLOWED_HOSTS, "127.0.0.1"]
    monkeypatch.setitem(connection.settings_dict, "CONN_MAX_AGE", 0)  # no thread keeps the database open
    monkeypatch.setattr("batchyard.server.streams.CHECK_SECONDS", 0.1)
    server = Web()
    server.start()
    yield server
    server.close()
