"""What every request may need: whose token this is, and whether they are a site admin."""

import hashlib
import secrets
from datetime import datetime, timedelta

from django.utils import timezone

from batchyard.accounts.models import Token, User
from batchyard.errors import Forbidden

_USE_PRECISION = timedelta(minutes=10)


def issue_token(user: User, name: str, expires_at: datetime | None = None) -> str:
    """The one time that the token itself is known."""
    secret = f"by_{secrets.token_urlsafe(32)}"
    Token.objects.create(user=user, name=name, digest=digest_of(secret), expires_at=expires_at)
    return secret


def stored_token(secret: str) -> Token | None:
    """With its user, who is active. It may have expired."""
    found = Token.objects.filter(digest=digest_of(secret), user__is_active=True).select_related("user")
    return next(iter(found.only("expires_at", "last_used_at", "user__username", "user__is_superuser")), None)


def user_with_token(secret: str) -> User | None:
    token = stored_token(secret)
    return token.user if token and not token.is_expired else None


def note_use(token: Token) -> None:
    now = timezone.now()
    if token.last_used_at is None or now - token.last_used_at > _USE_PRECISION:
        Token.objects.filter(pk=token.pk).update(last_used_at=now)


def require_admin(user: User, action: str) -> None:
    if not user.is_superuser:
        raise Forbidden(f"only a site admin may {action}")


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
