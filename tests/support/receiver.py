"""A receiver of webhooks, on loopback."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

SECRET = "known-only-to-these-tests"


class Receiver(ThreadingHTTPServer):
    """It answers with `status`. At /slow it first waits to be released."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests, self.status, self.released = [], 204, threading.Event()

    def webhook(self, name="all", **fields):
        url = f"http://127.0.0.1:{self.server_port}/{name}"
        return {"name": name, "url": url, "secretEnv": "WEBHOOK_SECRET"} | fields

    def at(self, name):
        return [each for each in self.requests if each.path == f"/{name}"]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = SimpleNamespace(path=self.path, headers=self.headers, body=body, json=json.loads(body))
        self.server.requests.append(request)
        if self.path == "/slow":
            self.server.released.wait()
        with suppress(ConnectionError):
            self.send_response(self.server.status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    def log_message(self, *line):
        pass


@contextmanager
def receiving():
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield receiver
        finally:
            receiver.released.set()
            receiver.shutdown()
