from datetime import datetime
from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from batchyard.accounts.models import Token, User
from batchyard.accounts.services import note_use, stored_token


class BearerAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, Token] | None:
        scheme, _, secret = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        token = stored_token(secret.strip())
        if token is None:
            raise AuthenticationFailed("the token is not valid")
        if token.is_expired:
            raise AuthenticationFailed(f"the token expired at {token.expires_at:%Y-%m-%d %H:%M} UTC")
        note_use(token)
        return token.user, token

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class BearerScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = BearerAuthentication
    name = "token"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


def caller(request: Request) -> User:
    assert isinstance(request.user, User), "every API view requires a login"
    return request.user


def callers_expiry(request: Request) -> datetime | None:
    """When the token that the request came with expires."""
    return request.auth.expires_at if isinstance(request.auth, Token) else None
