"""Gunicorn's threaded worker, made to stop promptly and to answer a probe while all its threads wait."""

import selectors
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from gunicorn.workers.gthread import ThreadWorker

from batchyard.health.web import DRAINING

_LINGER_SECONDS = 0.25  # for a request that is on its way over an idle connection
_LIVENESS = b"GET /healthz "


class WebWorker(ThreadWorker):  # type: ignore[misc]
    def init_process(self) -> None:
        self._probes = ThreadPoolExecutor(1)
        super().init_process()

    def enqueue_req(self, conn: Any) -> None:
        if not (conn.initialized or conn.data_ready):
            self._await_request(conn)
        elif self._is_full() and _asks_for_liveness(conn.sock):
            answer = self._probes.submit(self.handle, conn)
            answer.add_done_callback(partial(self.method_queue.defer, self.finish_request, conn))
        else:
            super().enqueue_req(conn)

    def finish_request(self, conn: Any, fs: Any) -> None:
        super().finish_request(conn, fs)
        if not self.alive:
            self._hurry_idle_connections()

    def set_accept_enabled(self, enabled: bool) -> None:
        super().set_accept_enabled(enabled)
        if not (self.alive or enabled or DRAINING.is_set()):
            self._begin_draining()

    def _is_full(self) -> bool:
        return bool(self.nr_conns - len(self.keepalived_conns) - len(self.pending_conns) > self.cfg.threads)

    def _await_request(self, conn: Any) -> None:
        """Gunicorn would wait for a new connection's request on one of the threads."""
        conn.set_timeout()
        self.pending_conns.append(conn)
        self.poller.register(conn.sock, selectors.EVENT_READ, partial(self.on_pending_socket_readable, conn))

    def _begin_draining(self) -> None:
        """Those who have connected are served. Later ones are refused, so that they try elsewhere."""
        DRAINING.set()
        for listener in self.sockets:
            before = -1
            while before < self.nr_conns < self.worker_connections:
                before = self.nr_conns
                self.accept(listener)
            listener.close()
        self._hurry_idle_connections()

    def _hurry_idle_connections(self) -> None:
        deadline = time.monotonic() + _LINGER_SECONDS
        for conn in (*self.keepalived_conns, *self.pending_conns):
            conn.timeout = min(conn.timeout, deadline)


def _asks_for_liveness(connection: socket.socket) -> bool:
    with suppress(OSError):
        return connection.recv(len(_LIVENESS), socket.MSG_PEEK | socket.MSG_DONTWAIT) == _LIVENESS
    return False
