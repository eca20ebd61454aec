"""The settings for sending mail. Django is not yet set up when they are read."""

import os
from email.utils import parseaddr
from typing import NamedTuple

from batchyard.core import environment
from batchyard.core.environment import SettingError

_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_HOST = "BATCHYARD_EMAIL_HOST"
_OTHERS = (
    *("BATCHYARD_EMAIL_PORT", "BATCHYARD_EMAIL_SECURITY", "BATCHYARD_EMAIL_FROM"),
    *("BATCHYARD_EMAIL_USER", "BATCHYARD_EMAIL_PASSWORD"),
)


class MailServer(NamedTuple):
    host: str  # empty if mail is not set up
    port: int
    security: str
    user: str
    password: str
    sender: str


def mail_server(public_host: str) -> MailServer:
    host = os.environ.get(_HOST, "").strip()
    if not host and (given := [name for name in _OTHERS if os.environ.get(name)]):
        raise SettingError(f"{_HOST} must be set, since {given[0]} is")
    if "/" in host or "@" in host or host.count(":") == 1:
        raise SettingError(f"{_HOST} must be only a host's name or address; the port has its own setting")
    choices = ("none", "starttls", "tls") if host in _LOOPBACK else tuple(_PORTS)
    security = environment.choice("BATCHYARD_EMAIL_SECURITY", choices)
    user, password = (os.environ.get(f"BATCHYARD_EMAIL_{each}", "") for each in ("USER", "PASSWORD"))
    if bool(user) != bool(password):
        raise SettingError("BATCHYARD_EMAIL_USER and BATCHYARD_EMAIL_PASSWORD must be set together")
    sender = os.environ.get("BATCHYARD_EMAIL_FROM") or f"Batchyard <batchyard@{public_host or 'localhost'}>"
    if os.environ.get("BATCHYARD_EMAIL_FROM") and not (sender.isprintable() and "@" in parseaddr(sender)[1]):
        raise SettingError(f"BATCHYARD_EMAIL_FROM must be an address, not {sender!r}")
    port = int(environment.number("BATCHYARD_EMAIL_PORT", _PORTS[security], 1, 65_535))
    return MailServer(host, port, security, user, password, sender)
