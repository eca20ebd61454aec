"""Tells the controller which statuses are out of date, so that it never has to look at them all."""

from collections.abc import Iterable
from functools import partial
from uuid import UUID

from django.db import transaction
from django.dispatch import Signal

from batchyard.core.bulk import insert_rows
from batchyard.custom_resources.models import TargetChange

# Only the leader stores reasons, and a new leader reads every status afresh, so these need no rows.
reason_changed = Signal()


def note_changes(changes: Iterable[tuple[UUID, str]]) -> None:
    """Takes each id with its phase, if that is final. Call it in the transaction of the change."""
    insert_rows(TargetChange, ("target", "final_phase"), [(str(key), phase) for key, phase in changes])


def note_reason(jobs: Iterable[UUID | str], diagnosis: str = "") -> None:
    """These jobs wait for a new reason, and the diagnosis may have new words for its other jobs."""
    transaction.on_commit(partial(reason_changed.send, None, jobs=jobs, diagnosis=diagnosis))
