"""The probes of a part that is no web server."""

import re
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from batchyard.core.environment import SettingError
from batchyard.health.database import UNREACHABLE, database_problem, storage_problem

Check = Callable[[], str]


class Health:
    """A part replaces the checks as it starts and stops."""

    def __init__(self) -> None:
        self.fault: Check = lambda: ""  # what only a restart would mend
        self.hindrance: Check = lambda: "it is starting"

    def liveness(self) -> str:
        """A thread that waits for the database looks hung, and a restart would not help it."""
        fault = self.fault()
        return fault if fault and database_problem(patience=0.5) != UNREACHABLE else ""

    def readiness(self) -> str:
        return storage_problem() or self.fault() or self.hindrance()


def serve_probes(address: str, health: Health) -> ThreadingTCPServer:
    parts = re.fullmatch(r"(?:\[(?P<v6>[0-9a-fA-F:.]+)\]|(?P<host>[\w.-]*)):(?P<port>[0-9]{1,5})", address)
    if not parts or int(parts["port"]) > 65_535:
        raise SettingError(f"--health must be HOST:PORT, such as 0.0.0.0:8471, not {address!r}")
    checks = {"/healthz": health.liveness, "/readyz": health.readiness}

    class Probe(BaseHTTPRequestHandler):
        timeout = 5

        def handle(self) -> None:
            with suppress(ConnectionError):  # the prober has given up
                super().handle()

        def do_GET(self) -> None:
            check = checks.get(self.path.partition("?")[0])
            problem = check() if check else "there are only /healthz and /readyz"
            body = f"{problem or 'ok'}\n".encode()
            self.send_response(404 if not check else 503 if problem else 200)
            self.send_header("Content-Type", "text/plain")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *line: Any) -> None:
            pass

    family = socket.AF_INET6 if parts["v6"] else socket.AF_INET

    class Server(ThreadingTCPServer):
        address_family = family
        allow_reuse_address = daemon_threads = True

    try:
        server = Server((parts["v6"] or parts["host"], int(parts["port"])), Probe)
    except (OSError, TypeError) as error:
        raise SettingError(f"--health {address} cannot be used: {error}") from None
    threading.Thread(target=server.serve_forever, name="probes", daemon=True).start()
    return server
