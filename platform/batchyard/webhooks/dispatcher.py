"""Delivers beside a worker's tasks. It needs no broker, and a slow receiver holds up only itself."""

import logging
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, NamedTuple

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection

from batchyard.config.webhooks import Webhook
from batchyard.core.io_loop import IoLoop
from batchyard.webhooks import deliveries, mail
from batchyard.webhooks.models import Delivery
from batchyard.webhooks.posting import post

logger = logging.getLogger(__name__)

_AT_ONCE = 8  # requests to one webhook, from one worker
_MAILS_AT_ONCE = 2  # mail servers limit a client's connections
_POLL_SECONDS = 1.0
_DRAIN_SECONDS = 3  # what takes longer is tried again, as after a crash
_HUNG_SECONDS = 600


class _Receiver(NamedTuple):
    name: str
    timeout: float
    at_once: int
    attempt: Callable[[Delivery], Coroutine[Any, Any, str]]  # it returns what went wrong


class WebhookDispatcher:
    """It sends the mail too, if a mail server is set."""

    def __init__(self, webhooks: Sequence[Webhook]) -> None:
        for each in webhooks:
            each.secret()  # so that a missing one is told at start
        self._receivers = [
            _Receiver(each.name, each.timeout, _AT_ONCE, partial(post, each)) for each in webhooks
        ]
        if settings.EMAIL_HOST:
            self._receivers.append(_Receiver(mail.MAIL, mail.ATTEMPT_SECONDS, _MAILS_AT_ONCE, mail.send))
        self._under_way: dict[Future[str], Delivery] = {}
        self._failing: set[str] = set()
        self._news = threading.Event()
        self._is_stopping = False
        self._turned_at = time.monotonic()
        self._thread = threading.Thread(target=self._run, name="webhooks", daemon=True)

    def start(self) -> None:
        if self._receivers:
            self._turned_at = time.monotonic()
            self._thread.start()

    def stop(self) -> None:
        self._is_stopping = True
        self._news.set()
        if self._thread.is_alive():
            self._thread.join(2 * _DRAIN_SECONDS)

    def fault(self) -> str:
        is_turning = self._thread.is_alive() and time.monotonic() - self._turned_at < _HUNG_SECONDS
        return (
            "the thread that delivers webhooks has died or hung" if self._receivers and not is_turning else ""
        )

    def _run(self) -> None:
        loop = IoLoop()
        while not self._is_stopping:
            self._turn(loop)
            self._news.wait(_POLL_SECONDS)
            self._news.clear()
        wait(self._under_way, _DRAIN_SECONDS)
        self._turn(loop)
        loop.close()
        connection.close()

    def _turn(self, loop: IoLoop) -> None:
        self._turned_at = time.monotonic()
        try:
            for attempt in [each for each in self._under_way if each.done()]:
                self._record(self._under_way[attempt], attempt.result())
                del self._under_way[attempt]
            for receiver in () if self._is_stopping else self._receivers:
                self._send_due(receiver, loop)
        except DatabaseError as error:
            logger.debug("webhooks wait for the database: %s", error)
            connection.close()

    def _send_due(self, receiver: _Receiver, loop: IoLoop) -> None:
        room = receiver.at_once - sum(each.webhook == receiver.name for each in self._under_way.values())
        for delivery in deliveries.claim(receiver, room) if room else ():
            attempt = loop.submit(receiver.attempt(delivery))
            attempt.add_done_callback(lambda _: self._news.set())
            self._under_way[attempt] = delivery

    def _record(self, delivery: Delivery, error: str) -> None:
        """A failure is logged when it begins, and not again while it lasts."""
        deliveries.record(delivery, error)
        if not error:
            self._failing.discard(delivery.webhook)
        elif delivery.webhook not in self._failing:
            self._failing.add(delivery.webhook)
            logger.warning("webhook %s fails, and will be tried again: %s", delivery.webhook, error)
