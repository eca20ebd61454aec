"""The web server. Gunicorn keeps its processes running, and in each of them aiohttp speaks HTTP."""

import asyncio
import gc
import logging
import os
import resource
import signal
import socket
import warnings
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError
from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler
from django.urls import get_resolver
from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger
from gunicorn.workers.base import Worker

from batchyard.core.celery import app
from batchyard.health.web import DRAINING
from batchyard.manifests.kubernetes_schema import load_pod_schema
from batchyard.server.gateway import Gateway
from batchyard.server.streams import OpenStreams

logger = logging.getLogger(__name__)

_DRAIN_SECONDS = 15  # less than `up` and Kubernetes wait before they kill
_LINGER_SECONDS = 0.25  # for a request that is on its way over an idle connection
_KEEP_ALIVE_SECONDS = 30
_BACKLOG = 2048
_MOST_FILES = 65_536


@cache
def load_application() -> WSGIHandler:
    """With all that it needs, so that the workers share that and no first request is slow."""
    # WhiteNoise serves straight from the installed apps, so there is no collected folder to miss.
    warnings.filterwarnings("ignore", "No directory at")
    django = WSGIHandler()
    get_resolver().check()
    load_pod_schema()
    app.connection_for_write().get_transport_cls()
    return django


def run_web_server(bind: str) -> None:
    django = load_application()
    _allow_many_connections()
    gc.freeze()

    class Server(BaseApplication):  # type: ignore[misc]
        def load_config(self) -> None:
            options = {
                "bind": bind,
                "workers": settings.WEB_WORKERS,
                "worker_class": _Process,
                "graceful_timeout": _DRAIN_SECONDS,
                "logger_class": _IntoOurLog,
                "loglevel": "warning",
                "control_socket_disable": True,
            }
            for name, value in options.items():
                self.cfg.set(name, value)

        def load(self) -> WSGIHandler:
            return django

    Server().run()


@asynccontextmanager
async def serving(django: WSGIHandler, listeners: Iterable[socket.socket]) -> AsyncIterator[None]:
    """On leaving, streams are cut, requests that have begun are answered, and later ones are refused."""
    streams = OpenStreams()
    gateway = Gateway(django, streams)
    busy: set[web.RequestHandler] = set()  # the connections that have a request under way
    is_draining = False

    async def answer(request: web.BaseRequest) -> web.StreamResponse:
        busy.add(request.protocol)
        try:
            response = await gateway.answer(request)
            if is_draining:
                response.force_close()
            return response
        finally:
            busy.discard(request.protocol)

    server = web.Server(
        answer,
        handler_cancellation=True,
        keepalive_timeout=_KEEP_ALIVE_SECONDS,
        auto_decompress=False,
        access_log=None,
        logger=logger,
    )
    loop = asyncio.get_running_loop()
    sites = [await loop.create_server(server, sock=each, backlog=_BACKLOG) for each in listeners]
    checks = asyncio.create_task(streams.keep_checking())
    try:
        yield
    finally:
        is_draining, began = True, loop.time()
        streams.stop()
        await asyncio.sleep(0.01)  # accepts those who have connected already
        for site in sites:
            site.close()
        # aiohttp's own shutdown would stop reading the bodies of requests that are under way.
        while server.connections and loop.time() < began + _DRAIN_SECONDS - 1:
            if loop.time() > began + _LINGER_SECONDS:
                for each in set(server.connections) - busy:
                    each.force_close()
            await asyncio.sleep(0.02)
        checks.cancel()
        gateway.close()


class _Process(Worker):  # type: ignore[misc]
    def run(self) -> None:
        asyncio.run(self._serve())

    async def _serve(self) -> None:
        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        async with serving(self.wsgi, [each.sock for each in self.sockets]):
            while not stopping.is_set() and os.getppid() == self.ppid:
                self.notify()  # or Gunicorn replaces the process, as one whose loop has hung
                with suppress(TimeoutError):
                    await asyncio.wait_for(stopping.wait(), 1)
            DRAINING.set()


class _IntoOurLog(Logger):  # type: ignore[misc]
    def setup(self, cfg: Any) -> None:
        super().setup(cfg)
        self.error_log.handlers.clear()
        self.error_log.propagate = True


def _allow_many_connections() -> None:
    """Many systems start a process with room for 1,024, and let it ask for more."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = _MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_FILES)
    with suppress(ValueError, OSError):  # macOS has a lower limit than it reports
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))


def _shorten_bad_requests(record: logging.LogRecord) -> bool:
    """A request that is not HTTP is no fault of ours, and its text may hold a token."""
    if record.exc_info and isinstance(error := record.exc_info[1], HttpProcessingError):
        logger.warning("a request was not valid HTTP: %s", type(error).__name__)
        return False
    return True


logger.addFilter(_shorten_bad_requests)
