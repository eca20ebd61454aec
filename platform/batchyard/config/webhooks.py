"""`webhooks` in the configuration file."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from batchyard.manifests.durations import read_seconds
from batchyard.manifests.field import Field
from batchyard.manifests.metadata import dns_label, dns_subdomain
from batchyard.manifests.pod_template import check_unique_names

ENDINGS = (
    *("job.completed", "job.failed", "job.terminated"),
    *("flow.completed", "flow.failed", "flow.aborted"),
)
# The others go only to a webhook that names them.
EVENTS = (
    *ENDINGS,
    "job.idle",
    "budget.warning",
    "budget.spent",
)
_SHORTEST_SECRET = 16
_LONGEST_TIMEOUT = 60


class Webhook(NamedTuple):
    name: str
    url: str
    events: tuple[str, ...]
    queues: tuple[str, ...]  # none means all
    timeout: float
    secret_source: Field

    def secret(self) -> bytes:
        """Read at each use, so that a file can be replaced, and only workers need have it."""
        source, name = self.secret_source, self.secret_source.text()
        if source.path[-1] == "secretEnv":
            secret = os.fsencode(os.environ.get(name, "")).strip()
        else:
            try:
                secret = Path(name).read_bytes().strip()
            except OSError as error:
                source.fail(f"{name} cannot be read: {error.strerror}")
        if len(secret) < _SHORTEST_SECRET:
            source.fail(f"{name} must hold a secret of at least {_SHORTEST_SECRET} characters")
        return secret


def read_webhooks(field: Field) -> tuple[Webhook, ...]:
    webhooks = tuple(map(_read_webhook, field.items()))
    check_unique_names([each["name"] for each in field.items()], "webhook")
    return webhooks


def _read_webhook(entry: Field) -> Webhook:
    entry.only("name", "url", "secretEnv", "secretFile", "events", "queues", "timeout")
    sources = [entry[key] for key in ("secretEnv", "secretFile") if entry[key].text()]
    if len(sources) != 1:
        entry.fail("needs either secretEnv or secretFile")
    if not sources[0].text().isprintable():
        sources[0].fail("must be printable text")
    if not 0 < (timeout := read_seconds(entry["timeout"], 10)) <= _LONGEST_TIMEOUT:
        entry["timeout"].fail(f"must be above 0 and at most {_LONGEST_TIMEOUT} seconds")
    for key in ("events", "queues"):
        if entry[key].value == []:
            entry[key].fail("must not be empty; leave it out to have the default")
    return Webhook(
        name=dns_label(entry["name"].required()),
        url=_read_url(entry["url"].required()),
        events=tuple(each.required().choice(EVENTS) for each in entry["events"].items()) or ENDINGS,
        queues=tuple(dns_subdomain(each.required()) for each in entry["queues"].items()),
        timeout=timeout,
        secret_source=sources[0],
    )


def _read_url(field: Field) -> str:
    """A webhook's URL may hold a password, so errors never quote it."""
    if not _is_url(field.text()):
        field.fail("must be an http:// or https:// URL with a host")
    return field.text()


def _is_url(text: str) -> bool:
    with suppress(ValueError):
        parts = urlsplit(text)
        return bool(re.fullmatch(r"https?://\S+", text) and parts.hostname and parts.port != 0)
    return False
