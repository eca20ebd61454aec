"""Deliveries are stored in the transaction of the ending, so none is lost, and none tells of a rollback."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import orjson
from django.conf import settings
from django.utils import timezone

from batchyard.config.file import load_configuration
from batchyard.core.bulk import insert_rows
from batchyard.core.encoding import dump_json
from batchyard.core.ids import new_id
from batchyard.queues.policy import current_policy
from batchyard.webhooks import mail
from batchyard.webhooks.models import Delivery


class Ending(NamedTuple):
    kind: str
    details: dict[str, Any]  # named as the API names them
    mail: str = ""  # what its manifest asks for
    event: str = ""  # for news other than an ending, which is named by its phase


def announce(endings: Iterable[Ending]) -> None:
    webhooks = load_configuration(settings.CONFIG_FILE).webhooks
    if not (webhooks or settings.EMAIL_HOST) or not (endings := list(endings)):
        return
    tree = current_policy().tree if any(each.queues for each in webhooks) else None
    now, rows = timezone.now(), []
    for kind, details, wish, name in endings:
        event, queue = f"{kind}.{name or details['phase'].lower()}", details["queue"]
        queues = {queue, *(each.name for each in tree.path(queue))} if tree else set()
        receivers = [
            each.name
            for each in webhooks
            if event in each.events and (not each.queues or queues.intersection(each.queues))
        ]
        for receiver in receivers + [mail.MAIL] * mail.is_wanted(wish, details.get("phase", "")):
            body = {"id": (key := new_id()), "event": event, kind: details}
            rows.append((key, receiver, event, dump_json(body, orjson.OPT_UTC_Z).decode(), now, now))
    insert_rows(Delivery, ("id", "webhook", "event", "body", "created_at", "due_at"), rows)
