"""Who gets in by single sign-on."""

from typing import Any

from batchyard.config.login import Provider

_GOOGLE = "https://accounts.google.com"


def is_allowed(provider: Provider, claims: dict[str, Any], groups: set[str]) -> bool:
    return (
        provider.allows_everyone
        or bool(groups & provider.allowed_groups)
        or _verified_domain(provider, claims) in provider.allowed_domains
    )


def _verified_domain(provider: Provider, claims: dict[str, Any]) -> str:
    email = claims.get("email")
    # Amazon Cognito sends the flag as text.
    if not isinstance(email, str) or claims.get("email_verified") not in (True, "true"):
        return ""
    # Anybody can open a private Google account under a work address, and keep it after leaving. Only the
    # accounts that an organisation manages have `hd`.
    if provider.issuer == _GOOGLE and not claims.get("hd"):
        return ""
    name, _, domain = email.rpartition("@")
    return domain.lower() if name and domain.isascii() else ""
