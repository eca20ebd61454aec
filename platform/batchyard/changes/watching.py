"""Streams of changes. A process reads new changes once for all of them, with their users' present rights."""

import asyncio
import math
from collections import defaultdict
from collections.abc import AsyncGenerator, Collection, Iterable, Mapping
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import orjson
from django.apps import apps
from django.conf import settings
from django.db import Error as DatabaseError

from batchyard.changes.log import Change, Cursor, Logged, newest_cursor, read_after
from batchyard.core.bulk import chunks
from batchyard.core.encoding import dump_json
from batchyard.core.threads import SharedPoll, with_database
from batchyard.queues.permissions import Permissions
from batchyard_client.errors import Gone, Unavailable
from batchyard_client.selectors import Requirement

BOOKMARK_SECONDS = 15  # a proxy or a client takes a long silence for a dead connection
_PAGE_BATCHES = 50


class Wanted(NamedTuple):
    ids: frozenset[str] = frozenset()
    fields: Mapping[str, str] = {}  # of `Change`, with the value that each must have
    labels: Collection[Requirement] = ()
    progress: bool = False  # of the objects in `ids`

    def matches(self, change: Change) -> bool:
        return all(getattr(change, name) == value for name, value in self.fields.items()) and all(
            each.is_met_by(change.labels) for each in self.labels
        )


class _Page:
    """The changes between two cursors, and the rights that these users had once those had been made."""

    def __init__(self, start: Cursor, user_ids: Collection[int]) -> None:
        self.start, self.user_ids = start, user_ids
        self.logged, self.end = read_after(start, _PAGE_BATCHES)
        self._permissions = Permissions.of_users(user_ids) if self.logged else {}
        self._lines: dict[int, bytes] = {}

    def lines(self, user_id: int, after: Cursor, wanted: Wanted) -> bytes:
        if (permissions := self._permissions.get(user_id)) is None:
            return b""
        if wanted.ids:
            numbers = [number for key in self._by_id.keys() & wanted.ids for number in self._by_id[key]]
            numbers = [each for each in numbers if permissions.may_view_in(*self._scopes[each])]
        else:
            groups = (each for scope, each in self._by_scope.items() if permissions.may_view_in(*scope))
            numbers = [number for group in groups for number in group]
        return b"".join(
            self._line(number)
            for number in sorted(numbers)
            if self.logged[number].cursor > after and wanted.matches(self.logged[number].change)
        )

    @cached_property
    def _scopes(self) -> list[tuple[int, tuple[str, ...]]]:
        """For each change, all that the right to see it depends on."""
        holders_of = next(iter(self._permissions.values())).policy.history.holders_of
        return [
            (change.owner_id, tuple(holders_of(change.queue, datetime.fromisoformat(change.queued_at))))
            for _, _, change in self.logged
        ]

    @cached_property
    def _by_scope(self) -> dict[Any, list[int]]:
        return _numbers_by(self._scopes)

    @cached_property
    def _by_id(self) -> dict[Any, list[int]]:
        return _numbers_by(each.change.id for each in self.logged)

    def _line(self, number: int) -> bytes:
        if number not in self._lines:
            self._lines[number] = _change_line(self.logged[number])
        return self._lines[number]


class Watcher:
    def __init__(self, user_id: int, cursor: Cursor, wanted: Wanted) -> None:
        self.user_id, self.wanted = user_id, wanted
        self.woken = asyncio.Event()
        self._cursor = cursor
        self._progress: dict[str, object] = {}  # by id, as last seen
        self._progressed: set[str] = set()

    async def lines(self, newest: Cursor, seconds: float = math.inf) -> AsyncGenerator[bytes, None]:
        """Ends with a bookmark, once the time is up and all changes up to `newest` have been given."""
        clock = asyncio.get_running_loop().time
        ends_at, bookmark_at = clock() + seconds, clock() + BOOKMARK_SECONDS
        with ExitStack() as polls:
            feed = polls.enter_context(_Feed.joined_by(self))
            if self.wanted.progress:
                polls.enter_context(_Progress.joined_by(self))
            yield self._line("bookmark")
            while self._cursor < newest or clock() < ends_at:
                self.woken.clear()
                if self._cursor < max(newest, feed.page.end if feed.page else newest):
                    page = await feed.page_after(self._cursor, self.user_id)
                    text, self._cursor = page.lines(self.user_id, self._cursor, self.wanted), page.end
                    yield text
                elif self._progressed:
                    yield self._line("progress", id=self._progressed.pop())
                else:
                    with suppress(TimeoutError):
                        async with asyncio.timeout_at(min(ends_at, bookmark_at)):
                            await self.woken.wait()
                if clock() >= bookmark_at:
                    bookmark_at = clock() + BOOKMARK_SECONDS
                    yield self._line("bookmark")
            yield self._line("bookmark")

    def note_progress(self, seen: dict[str, object]) -> None:
        """Takes the state of each of its objects that the user may view."""
        if seen != self._progress:
            self._progressed |= {key for key in self.wanted.ids if seen.get(key) != self._progress.get(key)}
            self._progress = seen
            self.woken.set()

    def _line(self, type: str, **more: str) -> bytes:
        return dump_json({"type": type, "cursor": str(self._cursor), **more}, orjson.OPT_APPEND_NEWLINE)


class _Feed(SharedPoll[Watcher]):
    """Holds only the latest page. A watcher that is further behind reads for itself, and delays nobody."""

    SECONDS = 0.2

    def __init__(self) -> None:
        super().__init__()
        self.page: _Page | None = None
        self._catching_up = asyncio.Lock()  # leaves a thread for the polls

    async def poll(self) -> None:
        newest = await with_database(newest_cursor)
        while not self.page or self.page.end < newest:
            start = self.page.end if self.page else newest
            try:
                self.page = await with_database(_Page, start, {each.user_id for each in self.members})
            except Gone:  # each watcher finds out for itself
                self.page = None
                return
            for each in self.members:
                each.woken.set()

    async def page_after(self, cursor: Cursor, user_id: int) -> _Page:
        if (page := self.page) and page.start <= cursor < page.end and user_id in page.user_ids:
            return page
        async with self._catching_up:
            try:
                return await with_database(_Page, cursor, [user_id])
            except DatabaseError:
                raise Unavailable("the database cannot be reached") from None


class _Progress(SharedPoll[Watcher]):
    """Reasons and counts change too often to log, and few are being waited for, so their rows are read."""

    SECONDS = 0.5

    async def poll(self) -> None:
        watchers = list(self.members)
        for watcher, seen in zip(watchers, await with_database(_progress_for, watchers), strict=True):
            watcher.note_progress(seen)


def _progress_for(watchers: list[Watcher]) -> list[dict[str, object]]:
    unread = {key for each in watchers for key in each.wanted.ids}
    rows: dict[str, list[Any]] = {}
    for label, columns in settings.PROGRESS_COLUMNS.items():
        model = apps.get_model(label)
        for ids in chunks(unread - rows.keys(), 900):
            found = model.objects.filter(id__in=ids)
            rows |= {
                str(key): row
                for key, *row in found.values_list("id", "owner_id", "queue", model.QUEUED_AT, *columns)
            }
    permissions = Permissions.of_users({each.user_id for each in watchers})

    def may_view(user_id: int, owner_id: int, queue: str, queued_at: datetime) -> bool:
        own = permissions.get(user_id)
        return bool(own and own.may_view_in(owner_id, own.policy.history.holders_of(queue, queued_at)))

    return [
        {key: rows[key] for key in each.wanted.ids if key in rows and may_view(each.user_id, *rows[key][:3])}
        for each in watchers
    ]


def _numbers_by(keys: Iterable[object]) -> dict[Any, list[int]]:
    numbers = defaultdict(list)
    for number, key in enumerate(keys):
        numbers[key].append(number)
    return numbers


def _change_line(logged: Logged) -> bytes:
    change = logged.change
    fields = ("kind", "id", "name", "namespace", "queue", "owner", "parent", "labels", "phase", "message")
    line = {"type": change.type, "cursor": str(logged.cursor), "at": logged.at}
    line |= {name: getattr(change, name) for name in fields}
    line |= {"exitCode": change.exit_code, "finishedAt": change.finished_at}
    return dump_json(line, orjson.OPT_UTC_Z | orjson.OPT_APPEND_NEWLINE)
