"""A mutating admission webhook that the real API server calls."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import chart
from tests.support.kube import PODS
from tests.support.manifests import container
from tests.support.waiting import eventually

_WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


@contextmanager
def mutating_webhook(kube, folder, patch_for):
    """`patch_for(pod)` gives a JSON patch for each pod that is created."""
    called = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            patch = base64.b64encode(json.dumps(patch_for(request["object"])).encode()).decode()
            response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": patch}
            called.set()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(review | {"response": response}).encode())

        def log_message(self, *_):
            pass

    key, certificate = folder / "webhook.key", folder / "webhook.crt"
    subject = "-subj", "/CN=webhook", "-addext", "subjectAltName=IP:127.0.0.1"
    chart.run("openssl", "req", "-x509", "-noenc", *subject, "-keyout", key, "-out", certificate)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        hook = {
            "name": "test.example.com",
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": base64.b64encode(certificate.read_bytes()).decode(),
            },
            "rules": [
                {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
            ],
            "failurePolicy": "Ignore",  # the API server may call it for a moment after the test
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        try:
            kube.create(_WEBHOOKS, {"metadata": {"name": "test"}, "webhooks": [hook]})
            probe = {"metadata": {"name": "probe"}, "spec": {"containers": [container()]}}
            eventually(lambda: kube.call("POST", f"{PODS}?dryRun=All", probe) and called.is_set())
            yield
        finally:
            server.shutdown()
