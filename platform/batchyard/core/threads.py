"""The database, for code that runs on a web process's event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from django.db import close_old_connections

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
