"""Who may see and do what. Every query for a user is narrowed here, for the API and the pages alike."""

from collections.abc import Collection, Mapping
from enum import IntEnum
from functools import cached_property
from typing import Any, TypeVar

from django.db.models import Q, QuerySet

from batchyard.accounts.models import User
from batchyard.core.errors import Forbidden
from batchyard.custom_resources.users import namespace_of
from batchyard.queues.models import Membership
from batchyard.queues.policy import current_policy
from batchyard.queues.rules import refusal
from batchyard.queues.scheduling import Policy
from batchyard_scheduler.model.queue import ROOT

Rows = TypeVar("Rows", bound=QuerySet[Any])


class Role(IntEnum):
    """Each includes those before it."""

    NONE = 0
    VIEWER = 1
    SUBMITTER = 2
    ADMIN = 3


class Permissions:
    """A user's roles, as of now."""

    def __init__(
        self, user: User, policy: Policy | None = None, granted: Mapping[str, Role] | None = None
    ) -> None:
        self.user = user
        self._policy = policy
        self._granted = {} if user.is_superuser else _granted_to(user) if granted is None else granted

    @classmethod
    def of_users(cls, ids: Collection[int]) -> dict[int, "Permissions"]:
        """Those of many users, in four queries. A user who is not active is left out."""
        users = User.objects.filter(pk__in=ids, is_active=True).only("username", "is_superuser")
        granted: dict[int, dict[str, Role]] = {each: {} for each in ids}
        for holder in ("user", "group__user"):
            rows = Membership.objects.filter(**{f"{holder}__in": ids})
            for user_id, queue, role in rows.values_list(holder, "queue__name", "role"):
                granted[user_id][queue] = max(Role[role.upper()], granted[user_id].get(queue, Role.NONE))
        policy = current_policy()
        return {user.pk: cls(user, policy, granted[user.pk]) for user in users}

    @cached_property
    def policy(self) -> Policy:
        return self._policy or current_policy()

    def role(self, queue: str) -> Role:
        """The user's highest role in the queue or above it. At the root, only site admins have one."""
        if self.user.is_superuser:
            return Role.ADMIN
        path = self.policy.tree.path(queue)
        return max((self._granted.get(each.name, Role.NONE) for each in path), default=Role.NONE)

    def queues(self, role: Role) -> list[str]:
        return [each.name for each in self.policy.tree.top_down if self.role(each.name) >= role]

    def known_queues(self) -> list[str]:
        """The queues whose settings and figures the user may see."""
        names = (each.name for each in self.policy.tree.top_down)
        return [name for name in names if self.role(name) or self.may_submit(name)]

    def may_submit(self, queue: str) -> bool:
        """A namespace needs no role in a queue that takes its pods."""
        rules, namespace = self.policy.rules(queue), namespace_of(self.user.username)
        is_open = rules.open_to_all or (bool(namespace) and rules.adopts_from(namespace))
        return self.role(queue) >= Role.SUBMITTER or is_open

    def not_a_submitter(self, queue: str) -> str:
        if namespace := namespace_of(self.user.username):
            return refusal(queue, f"objects of the namespace {namespace}", "namespaces")
        return f"{self.user.username} is not a submitter of queue {queue}"

    def may_manage(self, work: Any) -> bool:
        """Whether the user owns this job, flow, template or schedule, or is an admin of its queue."""
        return bool(work.owner_id == self.user.pk or self.role_over(work) == Role.ADMIN)

    def may_view(self, work: Any) -> bool:
        """Whether `work` would keep this row."""
        return bool(work.owner_id == self.user.pk or self.role_over(work) >= Role.VIEWER)

    def may_view_in(self, owner_id: int, holders: Collection[str]) -> bool:
        """Like `may_view`, given the queues that hold the work now: see `queues.history`."""
        return owner_id == self.user.pk or max(map(self.role, holders or [ROOT])) >= Role.VIEWER

    def role_over(self, work: Any) -> Role:
        """The user's role in the work's queue or, if that was deleted, in the queues that were above it."""
        column = getattr(work, "QUEUED_AT", None)
        holders = self.policy.history.holders_of(work.queue, getattr(work, column) if column else None)
        return max(map(self.role, holders or [ROOT]))

    def may_edit_queue(self, queue: str) -> bool:
        """A queue's quota comes out of its parent's, so only the parent's admins may edit the queue."""
        tree = self.policy.tree
        return self.role(tree[queue].parent if queue in tree else "") == Role.ADMIN

    def require_admin_of(self, queue: str, action: str) -> None:
        if self.role(queue) < Role.ADMIN:
            raise Forbidden(f"only {f'an admin of queue {queue}' if queue else 'a site admin'} may {action}")

    def work(self, rows: Rows) -> Rows:
        """Keeps the rows that the user owns, and all those in queues that the user may view."""
        if self.user.is_superuser:
            return rows
        return rows.filter(Q(owner=self.user) | self.rows_of(rows, self.queues(Role.VIEWER)))

    def rows_of(self, rows: QuerySet[Any], queues: list[str]) -> Q:
        """Selects those of the rows that belong to these queues. See `queues.history`."""
        return self.policy.history.rows_of(queues, getattr(rows.model, "QUEUED_AT", None))

    def within(self, rows: Rows, queue: str) -> Rows:
        """Keeps the rows of a queue and all below it. A deleted queue's name selects the rows it left."""
        if queue not in self.policy.tree:
            return rows.filter(queue=queue)
        return rows.filter(self.rows_of(rows, self.policy.within(queue)))

    def in_queues(self, rows: Rows, column: str, role: Role | None = None) -> Rows:
        """Keeps the rows whose `column` names a queue that the user knows, or has `role` in if given."""
        if self.user.is_superuser:
            return rows
        return rows.filter(**{f"{column}__in": self.queues(role) if role else self.known_queues()})


def _granted_to(user: User) -> Mapping[str, Role]:
    rows = Membership.objects.filter(Q(user=user) | Q(group__user=user)).values_list("queue__name", "role")
    return dict(sorted((queue, Role[role.upper()]) for queue, role in rows))  # the highest comes last
