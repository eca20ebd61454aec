"""Making and revoking API tokens."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from batchyard.accounts.audit import Change, audit
from batchyard.accounts.models import Token, User
from batchyard.accounts.services import digest_of, issue_token, require_admin
from batchyard.errors import Conflict, Forbidden
from batchyard.manifests.field import Field

DEFAULT_DAYS = 90
MOST_DAYS = 3650
MOST_TOKENS = 100


class Issued(NamedTuple):
    token: Token
    secret: str


def tokens_for(user: User) -> QuerySet[Token]:
    rows = Token.objects.select_related("user")
    return rows if user.is_superuser else rows.filter(user=user)


@transaction.atomic
def create_token(user: User, arguments: Field, latest: datetime | None = None) -> Issued:
    """Takes `name`, and `days` or `neverExpires`. `latest` is when the token that asks expires."""
    name = arguments.only("name", "days", "neverExpires")["name"].required().text().strip()
    if not (0 < len(name) <= 100 and name.isprintable()):
        arguments["name"].fail("must be 1 to 100 printable characters")
    expires_at = _expiry(arguments, latest)
    User.objects.select_for_update(no_key=True).get(pk=user.pk)
    held = list(user.tokens.all())
    # So reloading the page that shows a token does not make another.
    if any(each.name == name and not each.is_expired for each in held):
        raise Conflict(arguments["name"].problem(f"you have a token named {name} already"))
    if len(held) >= MOST_TOKENS:
        raise Conflict(f"a user can hold {MOST_TOKENS} tokens; revoke one first")
    return issue_audited(user.username, user, name, expires_at)


def _expiry(arguments: Field, latest: datetime | None) -> datetime | None:
    days, never = arguments["days"], arguments["neverExpires"]
    if never.boolean() and days:
        days.fail("cannot be given with neverExpires")
    wanted = None if never.boolean() else timezone.now() + timedelta(days.integer(DEFAULT_DAYS, 1, MOST_DAYS))
    if latest is None or (wanted and wanted <= latest):
        return wanted
    if days or never.boolean():
        message = (
            f"a token cannot outlive the one that makes it, which expires at {latest:%Y-%m-%d %H:%M} UTC"
        )
        raise Forbidden((days or never).problem(message))
    return latest


@transaction.atomic
def issue_audited(who: str, holder: User, name: str, expires_at: datetime | None = None) -> Issued:
    secret = issue_token(holder, name, expires_at)
    token = Token.objects.select_related("user").get(digest=digest_of(secret))
    audit(who, Change("create", "Token", holder.username, after=_audited(token)))
    return Issued(token, secret)


def revoke_token(user: User, token: Token) -> None:
    if token.user_id != user.pk:
        require_admin(user, "revoke another's token")
    revoke_audited(user.username, Token.objects.filter(pk=token.pk))


def revoke_tokens_of(user: User, holder: User) -> int:
    require_admin(user, "revoke all of a user's tokens")
    return revoke_audited(user.username, holder.tokens.all())


@transaction.atomic
def revoke_audited(who: str, rows: QuerySet[Token]) -> int:
    found = list(rows.select_related("user"))
    audit(who, *(Change("revoke", "Token", each.user.username, before=_audited(each)) for each in found))
    Token.objects.filter(pk__in=[each.pk for each in found]).delete()
    return len(found)


def _audited(token: Token) -> dict[str, Any]:
    expiry = token.expires_at.isoformat(timespec="seconds") if token.expires_at else "never"
    return {"id": token.pk, "name": token.name, "expires": expiry}
