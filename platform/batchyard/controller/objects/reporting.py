"""Keeps each object's status in step with its target. Only objects whose target has changed are looked at."""

import hashlib
import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import Any
from uuid import UUID

from django.utils import timezone

from batchyard.cluster.interface import Cluster, ClusterError
from batchyard.controller.objects import records
from batchyard.controller.objects.cache import Entry, ObjectCache
from batchyard.controller.objects.delay_queue import DelayQueue
from batchyard.controller.objects.interface import Report
from batchyard.controller.objects.writes import Update, WarningEvent, Writer
from batchyard.controller.periodic import sync_period
from batchyard.controller.reconciler.requeue import is_isolated_fault
from batchyard.core.backoff import backoff
from batchyard.core.bulk import chunks
from batchyard.core.io_loop import IoLoop
from batchyard.custom_resources.models import CustomObject
from batchyard.custom_resources.users import user_for
from batchyard.jobs.models import Diagnosis
from batchyard.jobs.redaction import Reader
from batchyard.leadership.lease import Term

logger = logging.getLogger(__name__)

# A status is computed just before it is written, so changes that come faster than the writes share one.
_MOST_UNDER_WAY = 40
_BATCH = 20
_LONGEST_DELAY = 60.0
# The figures in a reason may change with every cycle, for all the jobs that share it.
_REWORDING_SECONDS, _REWORDINGS_PER_SECOND = 10.0, 2.0


class Reporter:
    def __init__(
        self, term: Term, cache: ObjectCache, cluster: Cluster, loop: IoLoop, wake: threading.Event
    ) -> None:
        self.queue = DelayQueue()
        self._term, self._cache, self._loop, self._wake = term, cache, loop, wake
        self._writer = Writer(cluster)
        self._writes: dict[Future[None], tuple[Entry, Update]] = {}
        self._by_target: dict[str, Entry] = {}
        self._by_diagnosis: dict[str, set[Entry]] = defaultdict(set)
        self._codes: dict[str, str] = {}  # of those diagnoses
        self._new_reasons: deque[tuple[Iterable[UUID | str], str]] = deque()

    @property
    def has_room(self) -> bool:
        return len(self._writes) + _BATCH <= _MOST_UNDER_WAY

    def add(self, entry: Entry, pause: float = 0.0) -> None:
        """Waits a moment for further changes, and for at least a period after the last write."""
        period = sync_period()
        self.queue.add(entry.key, max(time.monotonic() + period / 4, entry.written_at + max(pause, period)))

    def forget(self, entry: Entry) -> None:
        self._index(entry, "", "")

    def note_reason(self, jobs: Iterable[UUID | str], diagnosis: str, **signal: Any) -> None:
        """Called on the control thread."""
        self._new_reasons.append((jobs, diagnosis))

    def find_changes(self) -> bool:
        """Returns whether there may be more."""
        changed, diagnoses = records.take_changes(self._term), set()
        has_more = len(changed) == records.CHANGES_PER_READ
        for _ in range(len(self._new_reasons)):
            jobs, diagnosis = self._new_reasons.popleft()
            changed += map(str, jobs) if self._by_target else ()
            diagnoses.add(diagnosis)
        for entry in filter(None, map(self._by_target.get, changed)):
            self.add(entry)
        for ids in chunks(diagnoses & self._by_diagnosis.keys(), 900):
            waiting = sum(map(len, self._by_diagnosis.values()))
            pause = max(_REWORDING_SECONDS, waiting / _REWORDINGS_PER_SECOND)
            for key, code in Diagnosis.objects.filter(id__in=ids).values_list("id", "code"):
                for entry in self._by_diagnosis[key]:
                    self.add(entry, pause if code == self._codes[key] else 0)
                self._codes[key] = code
        return has_more

    def collect(self) -> None:
        """Takes in the results of finished writes."""
        for write in [each for each in self._writes if each.done()]:
            entry, update = self._writes.pop(write)
            entry.is_writing, entry.written_at = False, time.monotonic()
            entry.is_status_unsure = (error := write.exception()) is not None
            if error is None:
                entry.status = entry.status if update.status is None else update.status
                entry.write_failures = 0
                entry.events.update(each.name for each in update.events)
            elif self._cache.is_current(entry):
                if not (isinstance(error, ClusterError) and (error.is_transient or error.status == 404)):
                    logger.warning("%s cannot be written: %s", entry.kind.path_of(entry.object), error)
                self._retry(entry)

    def report_some(self) -> bool:
        """Returns whether any was due."""
        now = time.monotonic()
        keys = [key for _ in range(_BATCH) if (key := self.queue.pop(now))]
        found = (self._cache.entries.get(key) for key in keys)
        entries = [each for each in found if each and self._cache.is_current(each)]
        try:
            self._report(entries)
        except Exception as error:
            if is_isolated_fault(error):
                self._report_singly(entries)
            else:
                for entry in entries:
                    self.add(entry)
                raise
        return bool(keys)

    def close(self) -> None:
        for write in self._writes:
            write.cancel()

    def _report_singly(self, entries: list[Entry]) -> None:
        for entry in entries:
            try:
                self._report([entry])
            except Exception:
                logger.exception("the status of %s failed, and is requeued", entry.kind.path_of(entry.object))
                entry.written_at = time.monotonic()
                self._retry(entry)

    def _retry(self, entry: Entry) -> None:
        self.add(entry, backoff(entry.write_failures, sync_period(), _LONGEST_DELAY))
        entry.write_failures += 1

    def _report(self, entries: list[Entry]) -> None:
        stored = CustomObject.objects.in_bulk([each.key.uid for each in entries])
        # The others have yet to be tried as they are now, and are reported after that.
        tried = [(each, stored[each.key.uid]) for each in entries if each.key.uid in stored]
        tried = [(entry, record) for entry, record in tried if record.version == entry.version]
        rows = {
            handler: handler.load(
                [each.target for entry, each in tried if each.target and entry.kind.handler is handler]
            )
            for handler in {entry.kind.handler for entry, _ in tried}
        }
        readers = {
            name: Reader(user_for(name)) for name in {each.namespace for _, each in tried if each.target}
        }
        for entry, record in tried:
            if entry.is_writing:
                self.add(entry)
                continue
            handler = entry.kind.handler
            row = rows[handler].get(record.target)
            progress = handler.progress(row, readers[record.namespace]) if row else None
            self._index(entry, record.target, progress.diagnosis if progress else "")
            if progress and progress.diagnosis:
                self._codes.setdefault(progress.diagnosis, progress.reason)
            if handler.refresh_seconds:
                self.queue.add(entry.key, time.monotonic() + handler.refresh_seconds * sync_period())
            self._write(entry, Report(entry.object, entry.status, record, row, progress, timezone.now()))

    def _write(self, entry: Entry, report: Report) -> None:
        kind = entry.kind
        status, delete_at = kind.status(report), kind.delete_at(report)
        if status == entry.status and not entry.is_status_unsure:
            status = None
        deletes = delete_at is not None and delete_at <= report.now
        if delete_at and not deletes:
            self.queue.add(entry.key, time.monotonic() + (delete_at - report.now).total_seconds())
        events = [each for each in _events_for(report.record) if each.name not in entry.events]
        if status is not None or events or deletes:
            update = Update(kind, entry.object, status, events, deletes, report.now)
            write = self._loop.submit(self._writer.write(update))
            self._writes[write], entry.is_writing = (entry, update), True
            write.add_done_callback(lambda _: self._wake.set())

    def _index(self, entry: Entry, target: str, diagnosis: str) -> None:
        if self._by_target.get(entry.target) is entry:
            del self._by_target[entry.target]
        if target:
            self._by_target[target] = entry
        if entry.diagnosis and entry.diagnosis != diagnosis:
            self._by_diagnosis[entry.diagnosis].discard(entry)
            if not self._by_diagnosis[entry.diagnosis]:
                del self._by_diagnosis[entry.diagnosis], self._codes[entry.diagnosis]
        if diagnosis:
            self._by_diagnosis[diagnosis].add(entry)
        entry.target, entry.diagnosis = target, diagnosis


def _events_for(record: CustomObject) -> Iterator[WarningEvent]:
    """A refusal that is tried again is one event, although the figures in its message may change."""

    def name(*parts: object) -> str:
        digest = hashlib.sha256(repr((record.uid, *parts)).encode()).hexdigest()
        return f"{record.name[:50].rstrip('.-')}.{digest[:16]}"

    if record.reason:
        yield WarningEvent(name(record.version, record.reason), record.reason, record.message)
    for warning in record.warnings:
        yield WarningEvent(name(warning), "AdmissionWarning", warning)
