"""An OpenID Connect provider on loopback. It checks its client, and logs in whoever `claims` describes."""

import base64
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

CLIENT_ID, CLIENT_SECRET = "batchyard", "the-clients-secret"
KEY, OTHER_KEY = (rsa.generate_private_key(65537, 2048) for _ in range(2))


def _encoded(data):
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class Provider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.issuer = f"http://127.0.0.1:{self.server_port}"
        self.claims = {"sub": "1", "preferred_username": "carol", "email": "carol@example.com", "groups": []}
        self.userinfo = {}
        self.key = KEY  # None leaves tokens unsigned
        self.auth_method = "client_secret_basic"
        self.answers = {}  # by path, in place of the right ones
        self.grants = {}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def environment(self):
        values = {"ISSUER": self.issuer, "CLIENT_ID": CLIENT_ID, "CLIENT_SECRET": CLIENT_SECRET}
        return {f"BATCHYARD_OIDC_{name}": value for name, value in values.items()}

    def stop(self):
        self.shutdown()
        self.server_close()

    def metadata(self):
        paths = ("authorization_endpoint", "token_endpoint", "userinfo_endpoint", "jwks_uri")
        return {
            "issuer": self.issuer,
            "id_token_signing_alg_values_supported": ["RS256"],
            "token_endpoint_auth_methods_supported": [self.auth_method],
            **{each: f"{self.issuer}/{each}" for each in paths},
        }

    def tokens(self, form, authorization):
        grant = self.grants.pop(form.get("code"), None)
        basic = "Basic " + base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()
        is_basic = self.auth_method == "client_secret_basic"
        if not (authorization == basic if is_basic else form.get("client_secret") == CLIENT_SECRET):
            return 401, {"error": "invalid_client"}
        challenge = _encoded(hashlib.sha256(form.get("code_verifier", "").encode()).digest())
        if not grant or (grant["code_challenge"], grant["redirect_uri"]) != (challenge, form["redirect_uri"]):
            return 400, {"error": "invalid_grant"}
        now = int(time.time())
        claims = {"iss": self.issuer, "aud": CLIENT_ID, "iat": now, "exp": now + 300, "nonce": grant["nonce"]}
        claims = {name: value for name, value in (claims | self.claims).items() if value is not None}
        signed = f"{_encoded({'alg': 'RS256' if self.key else 'none', 'kid': 'one'})}.{_encoded(claims)}"
        signature = self.key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()) if self.key else b""
        return 200, {
            "access_token": "at",
            "token_type": "Bearer",
            "id_token": f"{signed}.{_encoded(signature)}",
        }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        provider, address = self.server, urlsplit(self.path)
        if address.path == "/authorization_endpoint":
            query = dict(parse_qsl(address.query))
            provider.grants[code := secrets.token_hex(8)] = query
            back = f"{query['redirect_uri']}?{urlencode({'code': code, 'state': query['state']})}"
            self._answer(302, {}, back)
        elif address.path == "/jwks_uri":
            modulus = _encoded(KEY.public_key().public_numbers().n.to_bytes(256))
            self._answer(200, {"keys": [{"kty": "RSA", "kid": "one", "n": modulus, "e": "AQAB"}]})
        elif address.path == "/userinfo_endpoint":
            self._answer(200, {"sub": provider.claims["sub"]} | provider.userinfo)
        else:
            self._answer(200, provider.metadata())

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self._answer(*self.server.tokens(form, self.headers["Authorization"]))

    def _answer(self, status, body, location=None):
        status, body = self.server.answers.get(self.path, (status, body))
        self.send_response(status)
        self.send_header(*(("Location", location) if location else ("Content-Type", "application/json")))
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *arguments):
        pass
