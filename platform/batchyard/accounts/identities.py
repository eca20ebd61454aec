"""The user that a provider's claims stand for, with the groups that it gives them."""

import logging
import re
from datetime import timedelta
from itertools import count
from typing import Any

from django.contrib.auth.models import Group
from django.db import transaction
from django.utils import timezone

from batchyard.accounts.audit import SIGN_ON
from batchyard.accounts.entry import is_allowed
from batchyard.accounts.groups import ensure_group, join, leave
from batchyard.accounts.models import Identity, User
from batchyard.accounts.names import look_alike
from batchyard.accounts.sign_on import are_groups_left_out, claim
from batchyard.accounts.users import end_access, lock_admins, saving, user_named_like
from batchyard.config.login import GROUP_NAME, Provider
from batchyard.core.errors import Forbidden

logger = logging.getLogger(__name__)

# The provider is asked only at login, so this is how long a session outlasts its user's removal there.
SESSION_LIFE = timedelta(hours=12)
# While the provider leaves a user's groups out. Without an end, joining many groups would keep a lost right.
GROUPS_KEPT_DAYS = 7
GROUPS_LEFT_OUT = "the sign-on provider did not send your groups, because you are in too many"

_RESERVED = "admin"  # `batchyard up` makes a site admin of whoever has this name, if there is none


def user_with_claims(provider: Provider, claims: dict[str, Any]) -> User:
    """Only the issuer and the subject say who it is: users can often choose their own name and address."""
    subject = claims["sub"]
    if not _is_text(subject, 255):
        raise Forbidden("the sign-on provider did not say who you are")
    theirs = _groups_in(provider, claims)
    if theirs is None:
        logger.warning("the sign-on provider left out the groups of %r, who has too many", subject)
    if is_allowed(provider, claims, theirs or set()):
        return _let_in(provider, claims, theirs)
    if theirs is None and provider.allowed_groups:
        raise Forbidden(f"{GROUPS_LEFT_OUT}, and they decide who may log in; tell a site admin")
    logger.warning("%r (%.300r) is in none of the allowed groups and domains", subject, claims.get("email"))
    _keep_out(provider, subject)
    raise Forbidden("your account is not among those that may log in here; ask a site admin")


@transaction.atomic
def _let_in(provider: Provider, claims: dict[str, Any], theirs: set[str] | None) -> User:
    admins = lock_admins()  # it also keeps two first logins from taking one name
    user = _known_user(provider, claims["sub"])
    if user is None:
        user = User(username=_free_name(provider, claims))
        user.set_unusable_password()
    elif not user.is_active:
        raise Forbidden("your account is disabled; a site admin can enable it")
    identity = user.identity if user.pk else Identity(issuer=provider.issuer, subject=claims["sub"])
    now = timezone.now()
    if theirs is not None:
        identity.groups_known_at = now
    elif identity.groups_known_at is None or now - identity.groups_known_at > timedelta(GROUPS_KEPT_DAYS):
        theirs = set()
    with saving(SIGN_ON, user):
        if _is_text(claims.get("email"), 254):
            user.email = claims["email"]
        if theirs is not None:
            _sync_admin(identity, user, bool(theirs & provider.admin_groups), admins)
    identity.user = user
    identity.save()
    if theirs is not None:
        _sync_groups(identity, _our_groups(provider, theirs))
    return user


@transaction.atomic
def _keep_out(provider: Provider, subject: str) -> None:
    """Somebody who got in before loses what that gave them."""
    admins = lock_admins()
    if user := _known_user(provider, subject):
        with saving(SIGN_ON, user):
            end_access(SIGN_ON, user)
            _sync_admin(user.identity, user, False, admins)
        user.identity.save()
        _sync_groups(user.identity, set())


def _known_user(provider: Provider, subject: str) -> User | None:
    users = User.objects.select_for_update(no_key=True, of=["self"])
    return users.filter(identity__issuer=provider.issuer, identity__subject=subject).first()


def _free_name(provider: Provider, claims: dict[str, Any]) -> str:
    offered = (claim(claims, each) for each in provider.username_claims)
    wanted = next((each for each in offered if _is_text(each, 1000) and each.strip(". ")), None)
    if wanted is None:
        where = " or ".join(provider.username_claims)
        raise Forbidden(f"the sign-on provider sent no user name in the claim {where}")
    stem = re.sub(r"[^\w.@+-]", "_", User.normalize_username(wanted.strip()))[:140]
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in names if not (look_alike(name, [_RESERVED]) or user_named_like(name)))


def _groups_in(provider: Provider, claims: dict[str, Any]) -> set[str] | None:
    """None if they are not known."""
    if are_groups_left_out(provider, claims):
        return None
    value = claim(claims, provider.groups_claim)
    return {each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)}


def _sync_admin(identity: Identity, user: User, is_in_admin_group: bool, admins: list[int]) -> None:
    if is_in_admin_group:
        identity.gave_admin |= not user.is_superuser
        user.is_superuser = True
    elif identity.gave_admin and admins == [user.pk]:
        logger.warning("%s has left the admin groups, but stays: there is no other site admin", user)
    elif identity.gave_admin:
        user.is_superuser = identity.gave_admin = False


def _our_groups(provider: Provider, theirs: set[str]) -> set[Group]:
    if provider.group_map:
        names = sorted({ours for name, ours in provider.group_map.items() if name in theirs})
        return {ensure_group(SIGN_ON, name)[0] for name in names}
    # A directory has hundreds of groups, so only those that a site admin has made here count.
    return set(Group.objects.filter(name__in=filter(GROUP_NAME.fullmatch, theirs)))


def _sync_groups(identity: Identity, wanted: set[Group]) -> None:
    given = set(identity.groups.all())
    by_hand = set(identity.user.groups.all()) - given
    for group in given - wanted:
        leave(SIGN_ON, group, identity.user)
    for group in wanted - given - by_hand:
        join(SIGN_ON, group, identity.user)
    identity.groups.set(wanted - by_hand)


def _is_text(value: Any, longest: int) -> bool:
    return isinstance(value, str) and 0 < len(value) <= longest and value.isprintable()
