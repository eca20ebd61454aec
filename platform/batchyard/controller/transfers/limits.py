"""Bounds what transfers take of the leader: its threads, and its connections to the API server."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import ParamSpec, TypeVar
from uuid import UUID
from weakref import WeakValueDictionary

from django.db import connection

P = ParamSpec("P")
T = TypeVar("T")

_SMALL_BYTES = 4 * 2**20
_SMALL_AT_ONCE, _LARGE_AT_ONCE = 64, 8


class Threads:
    """For the storage, the disk and the database, none of which the I/O thread may wait for."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(2 * _LARGE_AT_ONCE, "transfers")

    async def run(self, function: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
        def call() -> T:
            try:
                return function(*arguments, **options)
            finally:
                connection.close()

        return await asyncio.get_running_loop().run_in_executor(self._pool, call)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


class Slots:
    """Small transfers never wait for large ones, and one job gets at most half of either kind."""

    def __init__(self) -> None:
        self._semaphores = WeakValueDictionary[tuple[UUID | None, int], asyncio.Semaphore]()

    @asynccontextmanager
    async def hold(self, job: UUID, size: int = 0) -> AsyncIterator[None]:
        count = _SMALL_AT_ONCE if size <= _SMALL_BYTES else _LARGE_AT_ONCE
        own = self._semaphores.setdefault((job, count), asyncio.Semaphore(count // 2))
        shared = self._semaphores.setdefault((None, count), asyncio.Semaphore(count))
        async with own, shared:
            yield
