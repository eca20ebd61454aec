from datetime import datetime
from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from batchyard.accounts.models import Scope, Token, User
from batchyard.accounts.services import note_use, stored_token
from batchyard.api.rate_limit import count_request
from batchyard.core.errors import Forbidden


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
        # Checked here, so that a view which names no scope is closed whatever its permission classes are.
        if token.scope != Scope.ALL and token.scope != _scope_of_view(request):
            too_fast = count_request(request, token.user_id)  # no throttle will see it
            raise too_fast or Forbidden(f"this token may only read {token.scope}")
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


def callers_scope(request: Request) -> str:
    return request.auth.scope if isinstance(request.auth, Token) else Scope.ALL


def callers_expiry(request: Request) -> datetime | None:
    """When the token that the request came with expires."""
    return request.auth.expires_at if isinstance(request.auth, Token) else None


def _scope_of_view(request: Request) -> str | None:
    return getattr((request.parser_context or {}).get("view"), "token_scope", None)
