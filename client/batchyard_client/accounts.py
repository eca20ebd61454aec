"""Users, groups, roles, tokens and the audit trail."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, Literal

from batchyard_client.errors import NotFound
from batchyard_client.model import Model
from batchyard_client.resource import Collection, NamedCollection, as_arguments, in_path


class User(Model):
    username: str
    email: str
    admin: bool
    active: bool
    sign_on: bool
    groups: list[str]
    created_at: datetime
    last_login_at: datetime | None


class Group(Model):
    name: str
    size: int
    manifest: dict[str, Any]


class Membership(Model):
    id: int
    queue: str
    role: Literal["viewer", "submitter", "admin"]
    user: str | None
    group: str | None
    warnings: list[str] = []
    """Only in the answer to a grant."""


class QueueRole(Model):
    name: str
    manifest: dict[str, Any]


class Me(User):
    memberships: list[Membership]
    roles: dict[str, str]
    """By queue, with inherited ones."""
    token_expires_at: datetime | None


class Token(Model):
    id: int
    name: str
    user: str
    scope: str
    created_at: datetime
    expires_at: datetime | None
    last_used_at: datetime | None


class IssuedToken(Token):
    token: str
    """It is not shown again."""


class Secret(Model):
    name: str
    variables: list[str]
    """Only their names."""
    created_at: datetime
    updated_at: datetime
    warnings: list[str] = []
    """Only in the answer to `set`."""


class AuditEntry(Model):
    id: int
    at: datetime
    who: str
    action: str
    kind: str
    name: str
    queue: str
    before: Any
    after: Any
    changes: list[dict[str, Any]]


class Users(NamedCollection[User]):
    """For site admins."""

    route = "users"
    model = User

    def list(self, *, group: str | None = None) -> Iterator[User]:
        return self._list({"group": group})

    def create(
        self, name: str, *, email: str | None = None, admin: bool = False, password: str | None = None
    ) -> User:
        arguments = {"username": name, "email": email, "admin": admin, "password": password}
        return User(self._http.call("POST", "users/", as_arguments(arguments)))

    def change(
        self,
        name: str,
        *,
        email: str | None = None,
        admin: bool | None = None,
        active: bool | None = None,
        password: str | None = None,
    ) -> User:
        arguments = {"email": email, "admin": admin, "active": active, "password": password}
        return User(self._http.call("PATCH", self._path(name), as_arguments(arguments)))

    def revoke_tokens(self, name: str) -> int:
        """Returns how many there were."""
        return int(self._http.call("POST", f"{self._path(name)}revoke-tokens/")["revoked"])

    def delete_secrets(self, name: str) -> int:
        """Returns how many there were."""
        return int(self._http.call("POST", f"{self._path(name)}delete-secrets/")["deleted"])


class Groups(NamedCollection[Group]):
    """For site admins."""

    route = "groups"
    model = Group

    def list(self) -> Iterator[Group]:
        return self._list({})

    def create(self, name: str) -> Group:
        return Group(self._http.call("POST", "groups/", {"name": name}))

    def delete(self, name: str) -> None:
        self._http.call("DELETE", self._path(name))

    def add(self, group: str, user: str) -> Group:
        return Group(self._http.call("POST", f"{self._path(group)}members/", {"user": user}))

    def remove(self, group: str, user: str) -> None:
        self._http.call("DELETE", f"{self._path(group)}members/{in_path(user)}/")


class Memberships(Collection[Membership]):
    """The roles of users and groups. Each is held by either a `user` or a `group`."""

    route = "memberships"
    model = Membership

    def list(
        self, *, queue: str | None = None, user: str | None = None, group: str | None = None
    ) -> Iterator[Membership]:
        return self._list({"queue": queue, "user": user, "group": group})

    def grant(
        self, role: str, queue: str, *, user: str | None = None, group: str | None = None
    ) -> Membership:
        """Gives a role, in place of the one that its holder has in the queue."""
        arguments = {"role": role, "queue": queue, "user": user, "group": group}
        return Membership(self._http.call("POST", "memberships/", as_arguments(arguments)))

    def revoke(self, queue: str, *, user: str | None = None, group: str | None = None) -> Membership:
        """Takes away the role that was given in this very queue, and returns it."""
        for each in self.list(queue=queue, user=user, group=group):
            # The server takes a blank filter for none, so the answer is checked.
            if (each.queue, each.user, each.group) == (queue, user, group):
                self._http.call("DELETE", f"memberships/{each.id}/")
                return each
        holder = f"group {group}" if user is None else f"user {user}"
        raise NotFound(f"{holder} has no role of its own in queue {queue}")


class QueueRoles(NamedCollection[QueueRole]):
    """The memberships as manifests."""

    route = "queueroles"
    model = QueueRole

    def list(self, *, queue: str | None = None) -> Iterator[QueueRole]:
        return self._list({"queue": queue})

    def delete(self, name: str) -> None:
        self._http.call("DELETE", self._path(name))


class Tokens(Collection[Token]):
    route = "tokens"
    model = Token

    def list(self, *, name: str | None = None, user: str | None = None) -> Iterator[Token]:
        return self._list({"name": name, "user": user})

    def create(
        self, name: str, *, days: int | None = None, never_expires: bool = False, scope: str | None = None
    ) -> IssuedToken:
        """Makes a token for the caller. It cannot outlive the token that asks."""
        arguments = {"name": name, "days": days, "never_expires": never_expires or None, "scope": scope}
        return IssuedToken(self._http.call("POST", "tokens/", as_arguments(arguments)))

    def revoke(self, token: Token | int) -> None:
        self._http.call("DELETE", f"tokens/{token.id if isinstance(token, Token) else int(token)}/")


class Secrets(NamedCollection[Secret]):
    """The caller's own. No call gives their values back."""

    route = "secrets"
    model = Secret

    def list(self) -> Iterator[Secret]:
        return self._list({})

    def set(self, name: str, variables: Mapping[str, str]) -> Secret:
        """Creates the secret, or replaces all its variables."""
        return Secret(self._http.call("PUT", self._path(name), {"variables": variables}))

    def delete(self, name: str) -> None:
        self._http.call("DELETE", self._path(name))


class Audit(Collection[AuditEntry]):
    route = "audit"
    model = AuditEntry

    def list(self, **filters: str | datetime | None) -> Iterator[AuditEntry]:
        """Newest first. The filters are those of the route."""
        return self._list(filters)
