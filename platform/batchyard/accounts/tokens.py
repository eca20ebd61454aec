"""Making and revoking API tokens."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.models import DeviceLogin, Scope, Token, User
from batchyard.accounts.services import digest_of, issue_token, require_admin
from batchyard.core.errors import Conflict, Forbidden
from batchyard.manifests.field import Field

DEFAULT_DAYS = 90
MOST_DAYS = 3650
# The provider is not asked when a token is used, so this is how long one outlasts its user's removal there.
MOST_DAYS_WITH_SIGN_ON = 90
MOST_TOKENS = 100


class Issued(NamedTuple):
    token: Token
    secret: str


def tokens_for(user: User) -> QuerySet[Token]:
    rows = Token.objects.select_related("user")
    return rows if user.is_superuser else rows.filter(user=user)


def most_days_for(user: User) -> int | None:
    """None if the user's tokens need not expire."""
    return MOST_DAYS_WITH_SIGN_ON if user.uses_sign_on else None


@transaction.atomic
def create_token(user: User, arguments: Field, latest: datetime | None = None) -> Issued:
    """Takes `name`, `scope`, and `days` or `neverExpires`. `latest` is when the token that asks expires."""
    name = arguments.only("name", "scope", "days", "neverExpires")["name"].required().text().strip()
    if not (0 < len(name) <= 100 and name.isprintable()):
        arguments["name"].fail("must be 1 to 100 printable characters")
    scope = arguments["scope"].choice(list(Scope), Scope.ALL)
    if scope == Scope.METRICS:
        require_admin(user, "make a token that reads the metrics")
    expires_at = _expiry(arguments, latest, most_days_for(user))
    User.objects.select_for_update(no_key=True).get(pk=user.pk)
    # So reloading the page that shows a token does not make another.
    if any(each.name == name and not each.is_expired for each in user.tokens.all()):
        raise Conflict(arguments["name"].problem(f"you have a token named {name} already"))
    require_room_for_token(user)
    return issue_audited(user.username, user, name, expires_at, scope)


def require_room_for_token(user: User) -> None:
    """An approved login is about to be a token."""
    if user.tokens.count() + DeviceLogin.objects.filter(user=user, is_approved=True).count() >= MOST_TOKENS:
        raise Conflict(f"a user can hold {MOST_TOKENS} tokens; revoke one first")


def _expiry(arguments: Field, latest: datetime | None, most_days: int | None) -> datetime | None:
    days, never = arguments["days"], arguments["neverExpires"]
    if never.boolean() and days:
        days.fail("cannot be given with neverExpires")
    life = None if never.boolean() else days.integer(DEFAULT_DAYS, 1, MOST_DAYS)
    if most_days and (life is None or life > most_days):
        message = f"with single sign-on, a token lasts at most {most_days} days"
        raise Forbidden((days or never).problem(message))
    wanted = timezone.now() + timedelta(life) if life else None
    if latest is None or (wanted and wanted <= latest):
        return wanted
    if days or never.boolean():
        message = (
            f"a token cannot outlive the one that makes it, which expires at {latest:%Y-%m-%d %H:%M} UTC"
        )
        raise Forbidden((days or never).problem(message))
    return latest


@transaction.atomic
def issue_audited(
    who: str, holder: User, name: str, expires_at: datetime | None = None, scope: str = Scope.ALL
) -> Issued:
    """Without `expires_at`, it lasts as long as its holder's tokens may."""
    if expires_at is None and (most_days := most_days_for(holder)):
        expires_at = timezone.now() + timedelta(most_days)
    secret = issue_token(holder, name, expires_at, scope)
    token = Token.objects.select_related("user").get(digest=digest_of(secret))
    audit(who, AuditedChange("create", "Token", holder.username, after=_audited(token)))
    return Issued(token, secret)


def revoke_token(user: User, token: Token) -> None:
    if token.user_id != user.pk:
        require_admin(user, "revoke another's token")
    revoke_audited(user.username, Token.objects.filter(pk=token.pk))


def revoke_tokens_of(user: User, holder: User) -> int:
    require_admin(user, "revoke all of a user's tokens")
    return revoke_all(user.username, holder)


def revoke_all(who: str, holder: User) -> int:
    """With the logins that the holder has approved, whose tokens are yet to be made."""
    DeviceLogin.objects.filter(user=holder).delete()
    return revoke_audited(who, holder.tokens.all())


@transaction.atomic
def revoke_audited(who: str, rows: QuerySet[Token]) -> int:
    found = list(rows.select_related("user"))
    audit(
        who, *(AuditedChange("revoke", "Token", each.user.username, before=_audited(each)) for each in found)
    )
    Token.objects.filter(pk__in=[each.pk for each in found]).delete()
    return len(found)


def _audited(token: Token) -> dict[str, Any]:
    expiry = token.expires_at.isoformat(timespec="seconds") if token.expires_at else "never"
    return {"id": token.pk, "name": token.name, "scope": token.scope, "expires": expiry}
