"""The settings for logging in that need more than a number. Django is not yet set up when they are read."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import SplitResult, urlsplit

from batchyard.core import environment
from batchyard.core.environment import SettingError

GROUP_NAME = re.compile(r"\w([\w .:@+-]{0,148}[\w.:@+-])?")
GROUP_NAME_RULE = "at most 150 letters, digits, spaces and . : @ + - _, starting with a letter or a digit"

_PREFIX = "BATCHYARD_OIDC_"
_KNOWN = (
    *("ISSUER", "CLIENT_ID", "CLIENT_SECRET", "NAME", "SCOPES"),
    *("USERNAME_CLAIM", "GROUPS_CLAIM", "GROUP_MAP", "ADMIN_GROUPS"),
    *("ALLOWED_GROUPS", "ALLOWED_DOMAINS", "ALLOW_EVERYONE"),
)
_DOMAIN = re.compile(r"[a-z0-9-]+(\.[a-z0-9-]+)*")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Provider:
    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    name: str
    scopes: list[str]
    username_claims: tuple[str, ...]  # the first that is there gives the name
    groups_claim: str
    group_map: dict[str, str]
    admin_groups: set[str]
    allowed_groups: set[str]
    allowed_domains: set[str]
    allows_everyone: bool


def provider() -> Provider | None:
    given = {
        name.removeprefix(_PREFIX): text
        for name, text in os.environ.items()
        if name.startswith(_PREFIX) and text
    }
    if not given:
        return None
    if unknown := sorted(given.keys() - _KNOWN):
        raise SettingError(
            f"{_PREFIX}{unknown[0]} is not a setting; after {_PREFIX} comes {', '.join(_KNOWN)}"
        )
    for name in ("ISSUER", "CLIENT_ID"):
        if name not in given:
            raise SettingError(f"{_PREFIX}{name} must be set, since {_PREFIX}{min(given)} is")
    issuer = _address(f"{_PREFIX}ISSUER")
    if issuer.scheme != "https" and issuer.hostname not in _LOOPBACK:
        raise SettingError(f"{_PREFIX}ISSUER must start with https://, unless it is on this machine")
    if "/.well-known/" in issuer.path:
        raise SettingError(f"{_PREFIX}ISSUER must be the issuer itself, without /.well-known/...")
    scopes = environment.words(f"{_PREFIX}SCOPES", "openid profile email")
    if "openid" not in scopes:
        raise SettingError(f"{_PREFIX}SCOPES must hold openid")
    group_map = environment.json_object(f"{_PREFIX}GROUP_MAP")
    for theirs, ours in group_map.items():
        if not (isinstance(ours, str) and GROUP_NAME.fullmatch(ours)):
            raise SettingError(f"{_PREFIX}GROUP_MAP must map {theirs!r} to a group's name: {GROUP_NAME_RULE}")
    allowed_groups, allowed_domains, allows_everyone = _who_gets_in()
    return Provider(
        issuer=given["ISSUER"],
        client_id=given["CLIENT_ID"],
        client_secret=given.get("CLIENT_SECRET", ""),
        name=given.get("NAME", "single sign-on"),
        scopes=scopes,
        # Google sends no preferred_username.
        username_claims=(given["USERNAME_CLAIM"],)
        if "USERNAME_CLAIM" in given
        else ("preferred_username", "email"),
        groups_claim=given.get("GROUPS_CLAIM", "groups"),
        group_map=group_map,
        admin_groups=_groups(f"{_PREFIX}ADMIN_GROUPS"),
        allowed_groups=allowed_groups,
        allowed_domains=allowed_domains,
        allows_everyone=allows_everyone,
    )


def _who_gets_in() -> tuple[set[str], set[str], bool]:
    by_group, by_domain = "BATCHYARD_OIDC_ALLOWED_GROUPS", "BATCHYARD_OIDC_ALLOWED_DOMAINS"
    for_all = "BATCHYARD_OIDC_ALLOW_EVERYONE"
    groups, domains = _groups(by_group), {each.lower() for each in environment.words(by_domain)}
    everyone = environment.choice(for_all, ("false", "true")) == "true"
    if bad := sorted(each for each in domains if not _DOMAIN.fullmatch(each)):
        raise SettingError(f"{by_domain} must hold domains such as example.com, not {bad[0]!r}")
    if everyone and (groups or domains):
        raise SettingError(f"{for_all} cannot be true while {by_group if groups else by_domain} is set")
    if not (groups or domains or everyone):
        raise SettingError(
            f"{by_group} or {by_domain} must be set, to say who gets in by single sign-on; "
            f"or {for_all}=true lets in everyone whom the provider knows"
        )
    return groups, domains, everyone


def _groups(name: str) -> set[str]:
    """A group's name may hold spaces."""
    return {each.strip() for each in os.environ.get(name, "").split(",")} - {""}


def public_address() -> tuple[str, str]:
    """The origin as a browser sends it, and its host."""
    name = "BATCHYARD_PUBLIC_URL"
    if not os.environ.get(name):
        return "", ""
    parts = _address(name)
    if parts.path.strip("/"):
        raise SettingError(f"{name} must have no path: Batchyard needs a host name of its own")
    host = f"[{parts.hostname}]" if ":" in str(parts.hostname) else str(parts.hostname)
    port = "" if parts.port in (None, 443 if parts.scheme == "https" else 80) else f":{parts.port}"
    return f"{parts.scheme}://{host}{port}", host


def _address(name: str) -> SplitResult:
    text = environment.url(name, ("https", "http"))
    try:
        parts = urlsplit(text)
        if parts.hostname and parts.port != 0 and len(text) <= 500 and not re.search(r"[\s?#@]", text):
            return parts
    except ValueError:
        pass
    raise SettingError(f"{name} must be a URL with a host, and with no user, query or fragment")
