"""Mail to the owner of work that has ended. It is stored and retried as a webhook's deliveries are."""

import asyncio
import json
from collections.abc import Coroutine
from datetime import datetime
from email.utils import parseaddr
from typing import Any

from django.conf import settings
from django.core.mail import EmailMessage

from batchyard.accounts.models import User
from batchyard.manifests.field import Field
from batchyard.webhooks.models import Delivery
from batchyard_client.wording import job_state

MAIL = "@mail"  # the `webhook` of these deliveries. No webhook can have this name.
ATTEMPT_SECONDS = 120  # enough for each step of SMTP to take nearly EMAIL_TIMEOUT


def is_wanted(wish: str, phase: str) -> bool:
    return bool(settings.EMAIL_HOST) and (wish == "end" or (wish == "failure" and phase != "Completed"))


def warn_if_undeliverable(user: User, place: Field) -> None:
    """The work runs all the same: a template or a schedule should not stop for want of a mail."""
    if not settings.EMAIL_HOST:
        place.warn("no mail will be sent, as this Batchyard has no mail server; an operator can give it one")
    elif not user.email:
        place.warn(f"no mail can be sent, as {_no_address(user.username)}")


def send(delivery: Delivery) -> Coroutine[Any, Any, str]:
    """Looks up the owner's present address. The coroutine makes one attempt, and returns what went wrong."""
    body, kind = json.loads(delivery.body), delivery.event.partition(".")[0]
    address = User.objects.filter(username=body[kind]["owner"], is_active=True).values_list(
        "email", flat=True
    )
    return asyncio.to_thread(_send, delivery, kind, body[kind], address.first())


def _send(delivery: Delivery, kind: str, work: dict[str, Any], address: str | None) -> str:
    if not address:
        return _no_address(work["owner"]) if address == "" else f"the account of {work['owner']} is disabled"
    # A repeat after a crash has the same id, by which mail programs drop it.
    domain = parseaddr(settings.DEFAULT_FROM_EMAIL)[1].rpartition("@")[2]
    headers = {"Message-ID": f"<{delivery.id}@{domain}>", "Auto-Submitted": "auto-generated"}
    try:
        EmailMessage(_subject(kind, work), _text(kind, work), to=[address], headers=headers).send()
    except Exception as error:  # whatever the server does, the delivery must come to an end
        return f"the mail was not sent: {type(error).__name__}: {error}"[:500]
    return ""


def _no_address(username: str) -> str:
    return f"{username} has no email address; a site admin can give one with `batchyard user set --email`"


def _subject(kind: str, work: dict[str, Any]) -> str:
    noun = "Sweep" if work.get("itemCounts") else kind.title()
    return (
        f"[Batchyard] {noun} {work['name']}: {job_state(work['phase']) if kind == 'job' else work['phase']}"
    )


def _text(kind: str, work: dict[str, Any]) -> str:
    began, ended = (work[key] and datetime.fromisoformat(work[key]) for key in ("startedAt", "finishedAt"))
    facts = {
        "Message": " ".join(work["message"].split())[:500],
        "Exit code": work.get("exitCode"),
        "Items": _counts(work.get("itemCounts")),
        "Steps": "" if work.get("itemCounts") else _counts(work.get("stepCounts")),
        "Retries": work.get("retries") or "",
        "Queue": work["queue"],
        "Started": f"{began:%Y-%m-%d %H:%M:%S} UTC" if began else "never",
        "Ended": f"{ended:%Y-%m-%d %H:%M:%S} UTC",
    }
    lines = [f"{label + ':':<11}{value}" for label, value in facts.items() if value not in (None, "")]
    page = [f"{settings.PUBLIC_URL}/{kind}s/{work['id']}/"] if settings.PUBLIC_URL else []
    ways = [*page, f"batchyard describe {kind}/{work['id']}"]
    heading = _subject(kind, work).removeprefix("[Batchyard] ")
    return "\n".join(
        [heading, "", *lines, "", *ways, "", f"You get this mail because the {kind} asked for it.", ""]
    )


def _counts(by_phase: dict[str, int] | None) -> str:
    return ", ".join(f"{count:,} {phase.lower()}" for phase, count in (by_phase or {}).items() if count)
