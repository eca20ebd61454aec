"""The stream of changes to jobs and flows, and waiting on it."""

import json
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, Literal, TypedDict, Unpack

from batchyard_client.errors import Unavailable
from batchyard_client.model import Model
from batchyard_client.reconnecting import Reconnection, lines_of
from batchyard_client.transport import Transport

_SILENCE_SECONDS = 60  # the server sends a bookmark every 15


class Change(Model):
    """A job or a flow, as it was just after a change."""

    type: Literal["created", "changed", "deleted", "progress", "bookmark"]
    """A `bookmark` has only `cursor`, and `progress` has `id` as well. Both come only if asked for."""
    cursor: str
    """Pass it to `watch` to go on after this change."""
    at: datetime
    kind: Literal["Job", "JobFlow"]
    id: str
    name: str
    namespace: str
    queue: str
    owner: str
    parent: str
    labels: dict[str, str]
    phase: str
    message: str
    exit_code: int | None
    finished_at: datetime | None


class ChangeFilters(TypedDict, total=False):
    kind: Literal["Job", "JobFlow"] | None
    id: str | Sequence[str] | None
    name: str | None
    namespace: str | None
    queue: str | None
    owner: str | None
    parent: str | None
    selector: str | None
    progress: bool | None


class Changes:
    def __init__(self, http: Transport) -> None:
        self._http = http

    def cursor(self) -> str:
        """Stands for now. Take it before listing, and a watch from it misses nothing that the list did."""
        return str(list(self._lines(timeout=0))[-1]["cursor"])

    def watch(
        self,
        cursor: str | None = None,
        *,
        timeout: float | None = None,
        bookmarks: bool = False,
        **filters: Unpack[ChangeFilters],
    ) -> Iterator[Change]:
        """Yields each change after the cursor, or after this call, once, until `timeout` seconds are up.

        It reconnects by itself, and raises `Gone` if the cursor is older than the changes that are kept.
        With `bookmarks`, it also yields fresh cursors while nothing that it watches changes.
        """
        ends_at = time.monotonic() + (math.inf if timeout is None else timeout)
        if filters.get("id") is not None and not filters["id"]:
            return iter(())  # an empty list would be sent as no filter
        lines = self._resumed(self.cursor() if cursor is None else cursor, ends_at, dict(filters))
        return (Change(each) for each in lines if bookmarks or each["type"] != "bookmark")

    def _resumed(self, cursor: str, ends_at: float, filters: dict[str, Any]) -> Iterator[dict[str, Any]]:
        reconnection = Reconnection(ends_at)
        while True:
            left = max(0, ends_at - time.monotonic()) if ends_at < math.inf else None
            with reconnection:
                for line in self._lines(cursor=cursor, timeout=left, **filters):
                    reconnection.has_worked()
                    cursor = line["cursor"]
                    yield line
                if time.monotonic() >= ends_at:
                    return

    def _lines(self, **query: Any) -> Iterable[dict[str, Any]]:
        for line in lines_of(self._http.stream("GET", "changes/", read_timeout=_SILENCE_SECONDS, **query)):
            try:
                yield json.loads(line)
            except ValueError:
                raise Unavailable(f"{self._http.url} does not answer as Batchyard does") from None
