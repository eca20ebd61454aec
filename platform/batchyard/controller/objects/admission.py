"""Applies new and edited objects, and tries again those whose refusal may lift."""

import logging
import time
from collections.abc import Callable

from batchyard.cluster.interface import ClusterError, Object
from batchyard.controller.objects import records
from batchyard.controller.objects.cache import Entry, ObjectCache
from batchyard.controller.objects.delay_queue import DelayQueue, Key
from batchyard.controller.objects.interface import FinalRefusal
from batchyard.controller.periodic import sync_period
from batchyard.controller.reconciler.requeue import CODE, is_isolated_fault
from batchyard.core.backoff import backoff
from batchyard.core.errors import ApiError, Forbidden
from batchyard.custom_resources.models import CustomObject
from batchyard.leadership.lease import Term
from batchyard.queues.policy import current_policy
from batchyard.queues.scheduling import Policy

logger = logging.getLogger(__name__)

# A queue's new rules may be in the same folder as a job that needs them, and be applied after it.
FORBIDDEN_GRACE_SECONDS = 10.0
_LONGEST_DELAY = 30.0


class Admitter:
    def __init__(
        self, term: Term, cache: ObjectCache, get: Callable[[str], Object], report: Callable[[Entry], None]
    ) -> None:
        self.queue = DelayQueue()
        self.cluster_id = ""
        self._term, self._cache, self._get, self._report = term, cache, get, report
        self._refused: set[Key] = set()
        self._policy: Policy | None = None

    def admit(self, key: Key) -> None:
        self._refused.discard(key)
        if (entry := self._cache.entries.get(key)) is None or not self._cache.is_synced(entry.kind):
            return
        record = self._record_of(entry)
        if record._state.adding and self._leaves_alone(entry):
            return
        if needs_try(entry, record):
            self._try(entry, record)
        self._report(entry)

    def retry_if_policy_changed(self) -> None:
        if self._refused and (policy := current_policy()) is not self._policy:
            self._policy = policy
            self._retry_soon(lambda key: True)

    def _record_of(self, entry: Entry) -> CustomObject:
        stored = CustomObject.objects.filter(uid=entry.key.uid).first()
        return stored or records.new_record(entry.kind, entry.object, self.cluster_id)

    def _leaves_alone(self, entry: Entry) -> bool:
        try:
            seconds = entry.kind.leave_for(entry.object, self._get)
        except ClusterError as error:
            logger.warning("%s waits: %s", entry.kind.path_of(entry.object), error)
            seconds = _LONGEST_DELAY
        entry.is_left_alone = seconds > 0
        if seconds:
            self.queue.add(entry.key, time.monotonic() + seconds)
        return entry.is_left_alone

    def _try(self, entry: Entry, record: CustomObject) -> None:
        entry.first_tried_at = min(entry.first_tried_at, time.monotonic())
        try:
            records.apply(self._term, entry.kind, entry.object, record, self._get)
        except Exception as error:
            if not is_isolated_fault(error):
                raise
            self._refuse(entry, error)
        else:
            if entry.key.namespace and not entry.kind.handler.runs_once:  # a flow may wait for this template
                self._retry_soon(lambda key: key.namespace == entry.key.namespace)

    def _refuse(self, entry: Entry, error: Exception) -> None:
        record, now = self._record_of(entry), time.monotonic()
        retry_at = now + backoff(entry.tries, sync_period(), _LONGEST_DELAY)
        is_final, message = isinstance(error, FinalRefusal), str(error)
        reason = "Invalid" if is_final else "NotAdmitted"
        if isinstance(error, Forbidden):
            deadline = entry.first_tried_at + FORBIDDEN_GRACE_SECONDS
            reason, is_final = (
                "Forbidden",
                now >= deadline or (record.is_final and record.version == entry.version),
            )
            retry_at = retry_at if is_final else min(retry_at, deadline)
        if not isinstance(error, ApiError):
            logger.error("%s could not be applied, and is requeued", record, exc_info=error)
            reason, message = (
                CODE,
                "Batchyard failed on it, and will try again; the scheduler's log has the cause",
            )
        elif record.applied is not None:
            reason = "EditRefused"
        records.refuse(self._term, record, entry.version, reason, message, is_final)
        entry.tries += 1
        if needs_try(entry, record):
            self._refused.add(entry.key)
            self.queue.add(entry.key, retry_at)

    def _retry_soon(self, is_helped: Callable[[Key], bool]) -> None:
        at = time.monotonic() + sync_period() / 2
        for key in filter(is_helped, self._refused):
            self.queue.add(key, at)


def needs_try(entry: Entry, record: CustomObject) -> bool:
    """A job or flow that has been reported as Failed must not start later by itself."""
    is_settled = not record.reason or (record.is_final and entry.kind.handler.runs_once)
    return record.version != entry.version or not is_settled
