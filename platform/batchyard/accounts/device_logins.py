"""Logging a command line in through the browser, after RFC 8628.

The command line begins a login, shows its short user code, and polls with its long device code. A user who is
logged in approves that user code. The token is made at the next poll, so it is never stored.
"""

import re
import secrets
from datetime import timedelta
from typing import NamedTuple

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.models import AuditEntry, DeviceLogin, User
from batchyard.accounts.services import digest_of
from batchyard.accounts.tokens import DEFAULT_DAYS, Issued, issue_audited, require_room_for_token
from batchyard.core.errors import Conflict, Forbidden, Invalid, NotFound, Problem, TooMany
from batchyard.manifests.field import Field

LIFE_MINUTES = 10
POLL_SECONDS = 2
MOST_PER_ADDRESS = 100  # a whole class may log in through one address
MOST_WRONG_CODES = 10
_LIFE = timedelta(minutes=LIFE_MINUTES)
_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"  # without vowels, a code spells no word
_CODE_LENGTH = 8
_MACHINE = re.compile(r"[A-Za-z0-9._-]{1,64}")  # no sentence fits, which could talk a user into approving
_WRONG_CODE = "give wrong code"
_NO_SUCH_CODE = "no login waits with that code. It may have expired or been used: run `batchyard login` again"


class Begun(NamedTuple):
    login: DeviceLogin
    device_code: str


def begin(arguments: Field, address: str) -> Begun:
    """Takes `machine`. Anybody may call this."""
    machine = arguments.only("machine")["machine"]
    if not _MACHINE.fullmatch(machine.text("unknown")):
        machine.fail("must be at most 64 letters, digits, '.', '_' and '-'")
    DeviceLogin.objects.filter(created_at__lte=timezone.now() - _LIFE).delete()
    if DeviceLogin.objects.filter(address=address).count() >= MOST_PER_ADDRESS:
        raise TooMany(f"{MOST_PER_ADDRESS} logins from your address are waiting; try again in a few minutes")
    device_code = secrets.token_urlsafe(32)
    fields = {"digest": digest_of(device_code), "machine": machine.text("unknown"), "address": address}
    while True:
        code = _as_shown("".join(secrets.choice(_LETTERS) for _ in range(_CODE_LENGTH)))
        login, is_new = DeviceLogin.objects.get_or_create(user_code=code, defaults=fields)
        if is_new:
            return Begun(login, device_code)


def waiting_with(user: User, typed: str) -> DeviceLogin:
    """Wrong codes are limited, so that nobody can guess their way to another person's login."""
    guesses = AuditEntry.objects.filter(who=user.username, kind="Login", action=_WRONG_CODE)
    if guesses.filter(at__gt=timezone.now() - _LIFE).count() >= MOST_WRONG_CODES:
        raise TooMany(f"you have given {MOST_WRONG_CODES} wrong codes; try again in {LIFE_MINUTES} minutes")
    code = _as_shown(re.sub(r"[\W_]", "", typed[:100]).upper())
    if login := _unexpired().filter(user_code=code, user=None).first():
        return login
    audit(user.username, AuditedChange(_WRONG_CODE, "Login", user.username, after={}))
    raise Invalid(Problem(_NO_SUCH_CODE, field="code"))


@transaction.atomic
def decide(user: User, login: DeviceLogin, is_approved: bool) -> None:
    if is_approved:
        require_room_for_token(user)
    if not _unexpired().filter(pk=login.pk, user=None).update(user=user, is_approved=is_approved):
        raise Conflict(Problem(_NO_SUCH_CODE, field="code"))
    details = {"machine": login.machine, "address": login.address}
    audit(
        user.username,
        AuditedChange("approve" if is_approved else "deny", "Login", user.username, after=details),
    )


def collect(arguments: Field) -> Issued | None:
    """Takes `deviceCode`. Returns the token, once only, or None while nobody has decided."""
    digest = digest_of(arguments.only("deviceCode")["deviceCode"].required().text())
    login = _unexpired().select_related("user").filter(digest=digest).first()
    if login and login.user is None:
        return None
    if login and not login.is_approved:
        raise Forbidden("the login was denied in the browser")
    with transaction.atomic():
        # Of two requests at once, only one deletes the row.
        if not (login and login.user and DeviceLogin.objects.filter(pk=login.pk).delete()[0]):
            raise NotFound("the login has expired or been used; run `batchyard login` again")
        expires_at = timezone.now() + timedelta(DEFAULT_DAYS)
        return issue_audited(login.user.username, login.user, f"login from {login.machine}", expires_at)


def _unexpired() -> QuerySet[DeviceLogin]:
    return DeviceLogin.objects.filter(created_at__gt=timezone.now() - _LIFE)


def _as_shown(letters: str) -> str:
    return f"{letters[: _CODE_LENGTH // 2]}-{letters[_CODE_LENGTH // 2 :]}"
