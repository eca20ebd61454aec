"""What every request may need: whose token this is, and whether they are a site admin."""

import hashlib
import secrets
from contextlib import suppress
from datetime import datetime, timedelta

from django.db import OperationalError
from django.utils import timezone

from batchyard.accounts.models import Scope, Token, User
from batchyard.core.errors import Forbidden

_USE_PRECISION = timedelta(minutes=10)
# Every request asks this, and the ORM would take three times as long to write it as the database to answer.
_TOKEN_QUERY = """
    SELECT t.id, t.scope, t.expires_at, t.last_used_at, t.user_id, u.username, u.is_superuser
    FROM accounts_token t JOIN accounts_user u ON u.id = t.user_id WHERE t.digest = %s AND u.is_active
"""


def issue_token(user: User, name: str, expires_at: datetime | None = None, scope: str = Scope.ALL) -> str:
    """The one time that the token itself is known."""
    secret = f"by_{secrets.token_urlsafe(32)}"
    Token.objects.create(user=user, name=name, digest=digest_of(secret), expires_at=expires_at, scope=scope)
    return secret


def stored_token(secret: str) -> Token | None:
    """With its user, who is active. It may have expired."""
    for token in Token.objects.raw(_TOKEN_QUERY, [digest_of(secret)]):
        values = token.user_id, bool(token.is_superuser), token.username  # type: ignore[attr-defined]
        token.user = User.from_db("default", ("id", "is_superuser", "username"), values)
        return token
    return None


def user_with_token(secret: str) -> User | None:
    token = stored_token(secret)
    return token.user if token and token.scope == Scope.ALL and not token.is_expired else None


def note_use(token: Token) -> None:
    now = timezone.now()
    if token.last_used_at is None or now - token.last_used_at > _USE_PRECISION:
        with suppress(OperationalError):  # on a full disk, the request may be the one that frees it
            Token.objects.filter(pk=token.pk).update(last_used_at=now)


def require_admin(user: User, action: str) -> None:
    if not user.is_superuser:
        raise Forbidden(f"only a site admin may {action}")


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
