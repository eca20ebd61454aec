"""The record of every change. An entry is stored in the transaction of its change."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from django.utils import timezone

from batchyard.accounts.models import AuditEntry
from batchyard.core.bulk import insert_rows

# These hold a space, so that no user can have the name.
COMMAND_LINE = "command line"
SIGN_ON = "single sign-on"


class AuditedChange(NamedTuple):
    action: str  # create, change, delete, or a command
    kind: str
    name: str
    queue: str = ""  # whose admins may read the entry
    before: Any = None
    after: Any = None


def audit(who: str, *changes: AuditedChange) -> None:
    audit_all(who, changes)


def audit_all(who: str, changes: Iterable[AuditedChange]) -> None:
    """A change that changes nothing is left out."""
    now = timezone.now()
    rows = [(now, who, *each) for each in changes if each.before != each.after]
    insert_rows(AuditEntry, ("at", "who", *AuditedChange._fields), rows)
