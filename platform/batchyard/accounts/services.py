import hashlib
import secrets

from batchyard.accounts.models import Token, User
from batchyard.errors import Forbidden


def issue_token(user: User, name: str) -> str:
    """The one time that the token itself is known."""
    secret = f"by_{secrets.token_urlsafe(32)}"
    Token.objects.create(user=user, name=name, digest=_digest(secret))
    return secret


def user_with_token(secret: str) -> User | None:
    found = User.objects.filter(tokens__digest=_digest(secret), is_active=True)
    return next(iter(found.only("username", "is_superuser")), None)


def require_admin(user: User, action: str) -> None:
    if not user.is_superuser:
        raise Forbidden(f"only a site admin may {action}")


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
