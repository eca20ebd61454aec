"""Limits the calls to the API server: so many at a time, and none while it has asked for a pause."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import TypeVar
from weakref import WeakValueDictionary

from batchyard.cluster.interface import ClusterError
from batchyard.core.backoff import backoff

logger = logging.getLogger(__name__)
T = TypeVar("T")

_FIRST_DELAY = 0.1
_LONGEST_DELAY = 10.0
_LONGEST_PAUSE = 300.0


class Throttle:
    """One for each cluster, so that a Retry-After in the answer to one call pauses the others too."""

    def __init__(self) -> None:
        self.paused_until = 0.0

    def note(self, error: ClusterError, default_pause: float) -> None:
        if error.retry_after or error.status == 429:
            pause = min(error.retry_after or default_pause, _LONGEST_PAUSE)
            self.paused_until = max(self.paused_until, time.monotonic() + pause)

    async def wait(self, may_call: Callable[[], bool] = lambda: True) -> None:
        while (pause := self.paused_until - time.monotonic()) > 0 or not may_call():
            await asyncio.sleep(pause if pause > 0 else _FIRST_DELAY)


class Retrier:
    """Makes one sort of call. Each sort has its own concurrency, so that none can crowd out another."""

    def __init__(
        self, throttle: Throttle, concurrency: int, may_call: Callable[[], bool] = lambda: True
    ) -> None:
        self._throttle = throttle
        self._may_call = may_call
        self._concurrency, self._slots = concurrency, asyncio.Semaphore(concurrency)
        self._in_line = WeakValueDictionary[Hashable, asyncio.Semaphore]()

    async def retry(
        self,
        call: Callable[[], Awaitable[T]],
        seconds: float,
        worth_retrying: Callable[[ClusterError], bool] = lambda error: error.is_transient,
        party: Hashable = None,
    ) -> T:
        """Tries with backoff for that long, counted from the first try, and then raises the last error.

        One party gets half of the slots. Its further calls wait in a line of their own.
        """
        tries, deadline = 0, None
        if (own_line := self._in_line.get(party)) is None:
            own_line = self._in_line[party] = asyncio.Semaphore(
                (self._concurrency + 1) // 2 if party else self._concurrency
            )
        while True:
            async with own_line, self._slots:
                await self._throttle.wait(self._may_call)
                deadline = deadline or time.monotonic() + seconds
                try:
                    return await call()
                except ClusterError as error:
                    delay = backoff(tries, _FIRST_DELAY, _LONGEST_DELAY)
                    self._throttle.note(error, delay)
                    next_try_at = max(time.monotonic(), self._throttle.paused_until)
                    if not worth_retrying(error) or next_try_at >= deadline:
                        raise
            await asyncio.sleep(min(delay * random.uniform(0.5, 1), deadline - time.monotonic()))
            tries += 1


def keep_trying(error: ClusterError) -> bool:
    """The retry rule for clean-ups: always try again, and log a refusal."""
    if not error.is_transient:
        logger.warning("the cluster refused a clean-up, which will be tried again: %s", error)
    return True
