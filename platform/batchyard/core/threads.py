"""The database and other calls that block, for code that runs on an event loop."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, ClassVar, Generic, ParamSpec, Self, TypeVar

from django.db import DatabaseError, close_old_connections

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0
P = ParamSpec("P")
T = TypeVar("T")

# Apart from the requests' threads, so that neither streams nor requests wait for the other.
_threads = ThreadPoolExecutor(2, "streams")


async def with_database(function: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """Calls a function that makes a few short queries. All streams share its threads and connections."""

    def call() -> T:
        try:
            return function(*arguments, **options)
        finally:
            close_old_connections()

    return await asyncio.get_running_loop().run_in_executor(_threads, call)


async def from_thread(chunks: Iterator[bytes]) -> AsyncGenerator[bytes, None]:
    """The chunks that are not empty, each read on a thread."""
    filled = filter(None, chunks)
    while chunk := await asyncio.to_thread(next, filled, b""):
        yield chunk


async def wait_for_event(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


class SharedPoll(Generic[T]):
    """Asks the database once for all the streams of a process, and only while there are any."""

    SECONDS: ClassVar[float]
    _running: ClassVar[dict[object, Any]] = {}  # by class and event loop

    def __init__(self) -> None:
        self.members: set[T] = set()
        self._task = asyncio.create_task(self._run())

    @classmethod
    @contextmanager
    def joined_by(cls, member: T) -> Iterator[Self]:
        key = cls, asyncio.get_running_loop()
        shared = cls._running[key] = cls._running.get(key) or cls()
        shared.members.add(member)
        try:
            yield shared
        finally:
            shared.members.remove(member)
            if not shared.members:
                cls._running.pop(key)._task.cancel()

    async def poll(self) -> None:
        raise NotImplementedError

    async def _run(self) -> None:
        while True:
            try:
                await self.poll()
            except Exception as error:  # the streams wait, and go on once the database is back
                if not isinstance(error, DatabaseError):
                    logger.exception("%s failed", type(self).__name__)
                await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(self.SECONDS)
