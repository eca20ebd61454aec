"""How hard the cluster is pressed: so many calls at a time, and none while it has asked for a pause."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from batchyard.cluster.interface import ClusterError

logger = logging.getLogger(__name__)
T = TypeVar("T")

_FIRST_DELAY = 0.1
_LONGEST_DELAY = 10.0
_LONGEST_PAUSE = 300.0


class Throttle:
    def __init__(self, concurrency: int, may_call: Callable[[], bool] = lambda: True) -> None:
        self._may_call = may_call
        self._slots = asyncio.Semaphore(concurrency)
        self._paused_until = 0.0

    async def retry(
        self,
        call: Callable[[], Awaitable[T]],
        seconds: float,
        worth_retrying: Callable[[ClusterError], bool] = lambda error: error.is_transient,
    ) -> T:
        """Tries with backoff for that long, counted from the first try, and then raises the last error."""
        delay, deadline = _FIRST_DELAY, None
        while True:
            async with self._slots:
                while (pause := self._paused_until - time.monotonic()) > 0 or not self._may_call():
                    await asyncio.sleep(pause if pause > 0 else _FIRST_DELAY)
                deadline = deadline or time.monotonic() + seconds
                try:
                    return await call()
                except ClusterError as error:
                    self._heed(error, delay)
                    if not worth_retrying(error) or max(time.monotonic(), self._paused_until) >= deadline:
                        raise
            await asyncio.sleep(min(delay * random.uniform(0.5, 1), deadline - time.monotonic()))
            delay = min(delay * 2, _LONGEST_DELAY)

    def _heed(self, error: ClusterError, delay: float) -> None:
        if error.retry_after or error.status == 429:
            pause = min(error.retry_after or delay, _LONGEST_PAUSE)
            self._paused_until = max(self._paused_until, time.monotonic() + pause)


def keep_trying(error: ClusterError) -> bool:
    """For clean-ups, which are never given up."""
    if not error.is_transient:
        logger.warning("the cluster refused a clean-up, which will be tried again: %s", error)
    return True
