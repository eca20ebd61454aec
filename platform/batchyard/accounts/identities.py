"""The user that a provider's claims stand for, with the groups that it gives them."""

import logging
import re
from itertools import count
from typing import Any

from django.contrib.auth.models import Group
from django.db import transaction

from batchyard.accounts.audit import SIGN_ON
from batchyard.accounts.groups import ensure_group, join, leave
from batchyard.accounts.login_settings import GROUP_NAME, Provider
from batchyard.accounts.models import Identity, User
from batchyard.accounts.sign_on import claim
from batchyard.accounts.users import lock_admins, saving
from batchyard.errors import Forbidden

logger = logging.getLogger(__name__)

_RESERVED = "admin"  # `batchyard up` makes a site admin of whoever has this name, if there is none


@transaction.atomic
def user_with_claims(provider: Provider, claims: dict[str, Any]) -> User:
    """Only the issuer and the subject say who it is: users can often choose their own name and address."""
    subject = claims["sub"]
    if not _is_text(subject, 255):
        raise Forbidden("the sign-on provider did not say who you are")
    theirs = _groups_in(provider, claims)
    admins = lock_admins()  # it also keeps two first logins from taking one name
    users = User.objects.select_for_update(no_key=True, of=["self"])
    user = users.filter(identity__issuer=provider.issuer, identity__subject=subject).first()
    if user is None:
        user = User(username=_free_name(provider, claims))
        user.set_unusable_password()
    elif not user.is_active:
        raise Forbidden("your account is disabled; a site admin can enable it")
    identity = user.identity if user.pk else Identity(issuer=provider.issuer, subject=subject)
    with saving(SIGN_ON, user):
        if _is_text(claims.get("email"), 254):
            user.email = claims["email"]
        if theirs & provider.admin_groups:
            identity.gave_admin |= not user.is_superuser
            user.is_superuser = True
        elif identity.gave_admin and admins == [user.pk]:
            logger.warning("%s has left the admin groups, but stays: there is no other site admin", user)
        elif identity.gave_admin:
            user.is_superuser = identity.gave_admin = False
    identity.user = user
    identity.save()
    _sync_groups(identity, _our_groups(provider, theirs))
    return user


def _free_name(provider: Provider, claims: dict[str, Any]) -> str:
    wanted = claim(claims, provider.username_claim)
    if not _is_text(wanted, 1000) or not wanted.strip(". "):
        raise Forbidden(f"the sign-on provider sent no user name in the claim {provider.username_claim}")
    stem = re.sub(r"[^\w.@+-]", "_", User.normalize_username(wanted.strip()))[:140]
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(
        name for name in names if name.lower() != _RESERVED and not User.objects.filter(username__iexact=name)
    )


def _groups_in(provider: Provider, claims: dict[str, Any]) -> set[str]:
    value = claim(claims, provider.groups_claim)
    return {each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)}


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
