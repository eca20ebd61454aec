"""OpenID Connect's code flow, with PKCE, state and nonce."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import requests
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import MismatchingStateError
from authlib.integrations.django_client import OAuth
from django.http import HttpRequest, HttpResponse

from batchyard.config.login import Provider
from batchyard.core.errors import Forbidden, Invalid, Unavailable

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10
_OBJECT_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def begin(provider: Provider, request: HttpRequest, return_address: str) -> HttpResponse:
    with _talking_to(provider) as client:
        response: HttpResponse = client.authorize_redirect(request, return_address)
    return response


def finish(provider: Provider, request: HttpRequest) -> dict[str, Any]:
    """The verified claims about the user."""
    # Anybody can write a link to here, so the words in it are logged and not shown.
    if error := request.GET.get("error"):
        logger.warning(
            "the sign-on provider refused: %.100r %.300r", error, request.GET.get("error_description")
        )
        raise Forbidden("the sign-on provider did not let you in")
    if not request.GET.get("code"):
        raise Invalid("the sign-on provider sent no code")
    expected = {
        "iss": {"essential": True, "value": provider.issuer},
        "aud": {"essential": True, "value": provider.client_id},
    }
    with _talking_to(provider) as client:
        token = client.authorize_access_token(request, claims_options=expected)
        if "id_token" not in token:  # then nothing has been verified
            raise ValueError("it sent no ID token")
        claims = dict(token["userinfo"])
        wanted = [provider.username_claims[0], provider.groups_claim]
        wanted += ["email", "email_verified"] if provider.allowed_domains else []
        is_thin = any(claim(claims, each) is None for each in wanted)
        if is_thin and client.server_metadata.get("userinfo_endpoint"):
            more = client.userinfo(token=token)
            if more["sub"] != claims["sub"]:
                raise ValueError("its userinfo is about somebody else")
            if claims.get("email", more.get("email")) != more.get("email"):
                more.pop("email_verified", None)  # it is about another address
            claims = {**more, **claims}
        if are_groups_left_out(provider, claims):
            claims[provider.groups_claim] = _groups_from_graph(provider, client, token)
    return claims


def are_groups_left_out(provider: Provider, claims: dict[str, Any]) -> bool:
    """Above 200 groups, Entra ID sends one of two markers in their place."""
    elsewhere = claims.get("_claim_names")
    is_marked = claims.get("hasgroups") or (
        isinstance(elsewhere, dict) and provider.groups_claim in elsewhere
    )
    return bool(is_marked) and claim(claims, provider.groups_claim) is None


def claim(claims: dict[str, Any], name: str) -> Any:
    """A name with dots reaches into an object, as Keycloak's realm_access.roles needs."""
    if name in claims:
        return claims[name]
    value: Any = claims
    for key in name.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _groups_from_graph(provider: Provider, client: Any, token: Any) -> list[Any] | None:
    """Microsoft Graph gives object ids, which are no answer where the settings know groups by name."""
    host = client.server_metadata.get("msgraph_host")
    named = {*provider.group_map, *provider.admin_groups, *provider.allowed_groups}
    if not (host and named and all(map(_OBJECT_ID.fullmatch, named))):
        return None
    url = f"{urlsplit(provider.issuer).scheme}://{host}/v1.0/me/getMemberObjects"
    try:
        answer = client.post(url, json={"securityEnabledOnly": False}, token=token)
        answer.raise_for_status()
        return list(answer.json()["value"])
    except (requests.RequestException, LookupError, TypeError) as error:
        logger.warning("Microsoft Graph gave no groups; it needs the scope User.Read: %.300r", error)
        return None


@contextmanager
def _talking_to(provider: Provider) -> Iterator[Any]:
    """Logins are rare, so nothing is cached, and the provider's new keys hold at once."""
    client: Any = OAuth().register(
        "provider",
        client_id=provider.client_id,
        client_secret=provider.client_secret or None,
        server_metadata_url=f"{provider.issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={
            "scope": " ".join(provider.scopes),
            "code_challenge_method": "S256",
            "default_timeout": _TIMEOUT_SECONDS,
        },
        issuer=provider.issuer,
    )
    try:
        methods = client.load_server_metadata().get("token_endpoint_auth_methods_supported") or ()
        if (
            provider.client_secret
            and "client_secret_post" in methods
            and "client_secret_basic" not in methods
        ):
            client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
        yield client
    except requests.RequestException as error:
        logger.warning("the sign-on provider %s cannot be used: %s", provider.issuer, error)
        raise Unavailable("the sign-on provider cannot be reached; try again in a moment") from None
    except MismatchingStateError:
        raise Invalid("this sign-on has expired, or was begun in another browser") from None
    # JSON of the wrong shape comes out of the library as any of the plain errors.
    except (
        AuthlibBaseError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RuntimeError,
    ) as error:
        logger.warning("the answer of the sign-on provider %s was refused: %.500r", provider.issuer, error)
        raise Forbidden(
            "the sign-on provider's answer could not be verified; the server's log says why"
        ) from None
