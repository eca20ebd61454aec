from argparse import ArgumentParser
from datetime import timedelta
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management.base import BaseCommand, CommandError
from django.db import transaction
from django.utils import timezone

from batchyard.accounts.audit import COMMAND_LINE
from batchyard.accounts.models import Identity, User
from batchyard.accounts.tokens import MOST_DAYS, issue_audited, revoke_audited
from batchyard.accounts.users import saving


class Command(BaseCommand):
    help = "Prints a new API token for a user, and creates the user if need be."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("username")
        parser.add_argument("--admin", action="store_true", help="make the user an admin")
        parser.add_argument("--replace", action="store_true", help="revoke the user's other tokens")
        parser.add_argument("--days", type=int, help="until it expires; by default it never does")

    def handle(self, username: str, admin: bool, replace: bool, days: int | None, **options: Any) -> None:
        if days is not None and not 1 <= days <= MOST_DAYS:
            raise CommandError(f"--days must be from 1 to {MOST_DAYS}")
        with transaction.atomic():
            user = _user_named(username, admin)
            if replace:
                revoke_audited(COMMAND_LINE, user.tokens.all())
            expires_at = timezone.now() + timedelta(days) if days else None
            issued = issue_audited(COMMAND_LINE, user, "create_token", expires_at)
        if not user.is_active:
            self.stderr.write(f"{username} is disabled, so the token does not work until they are enabled")
        self.stdout.write(issued.secret)


def _user_named(username: str, admin: bool) -> User:
    user = User.objects.select_for_update(no_key=True).filter(username=username).first() or User(
        username=username
    )
    with saving(COMMAND_LINE, user):
        if user.pk is None:
            user.set_unusable_password()
            try:
                user.full_clean()
            except ValidationError as error:
                raise CommandError(f"username: {' '.join(error.messages)}") from None
        user.is_superuser |= admin
    if admin:
        Identity.objects.filter(user=user).update(gave_admin=False)
    return user
