"""The scheduler's messages as one user may read them."""

from datetime import datetime
from functools import cached_property, partial

from batchyard.accounts.models import User
from batchyard.jobs.models import JobEvent
from batchyard.queues.permissions import Permissions, Role
from batchyard_scheduler.model.decisions import Cause
from batchyard_scheduler.model.mentions import Mention, redact

_EVICTION_EVENTS = frozenset(Cause)


class Reader:
    """Redacts messages for one request's user. No query is made until a message names another's work."""

    def __init__(self, user: User, permissions: Permissions | None = None) -> None:
        self._user = user
        self._given_permissions = permissions

    @cached_property
    def permissions(self) -> Permissions:
        return self._given_permissions or Permissions(self._user)

    def may_see(self, mention: Mention, written_at: datetime | None = None) -> bool:
        if self._user.is_superuser or mention.owner == self._user.username:
            return True
        if not mention.owner:
            return mention.queue in self._known_queues
        holders = self.permissions.policy.history.holders_of(mention.queue, written_at)
        return any(self.permissions.role(each) >= Role.VIEWER for each in holders)

    def read(self, message: str, written_at: datetime | None = None) -> str:
        return redact(message, partial(self.may_see, written_at=written_at))

    def read_event(self, event: JobEvent) -> str:
        """Other events than evictions hold no mention, and may quote whatever a pod wrote."""
        return self.read(event.message, event.at) if event.type in _EVICTION_EVENTS else event.message

    @cached_property
    def _known_queues(self) -> set[str]:
        return set(self.permissions.known_queues())
