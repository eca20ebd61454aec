from argparse import ArgumentParser
from datetime import timedelta
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management.base import BaseCommand, CommandError
from django.db import transaction
from django.utils import timezone

from batchyard.accounts.audit import COMMAND_LINE
from batchyard.accounts.models import Identity, Scope, User
from batchyard.accounts.tokens import MOST_DAYS, issue_audited, most_days_for, revoke_audited
from batchyard.accounts.users import saving
from batchyard.core.errors import Conflict


class Command(BaseCommand):
    help = "Prints a new API token for a user, and creates the user if need be."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("username")
        parser.add_argument("--admin", action="store_true", help="make the user an admin")
        parser.add_argument("--replace", action="store_true", help="revoke the user's other tokens")
        parser.add_argument("--days", type=int, help="until it expires; by default it never does")
        parser.add_argument(
            "--scope",
            choices=[each.value for each in Scope],
            default=Scope.ALL.value,
            help="with metrics, it reads the metrics and can do nothing else",
        )

    def handle(
        self, username: str, admin: bool, replace: bool, days: int | None, scope: str, **options: Any
    ) -> None:
        with transaction.atomic():
            try:
                user = _user_named(username, admin)
            except Conflict as refusal:
                raise CommandError(refusal) from None
            if not user.is_active:
                raise CommandError(f"{username} is disabled; enable them first")
            most_days = most_days_for(user) or MOST_DAYS
            if days is not None and not 1 <= days <= most_days:
                raise CommandError(f"--days must be from 1 to {most_days} for {username}")
            if replace:
                revoke_audited(COMMAND_LINE, user.tokens.all())
            expires_at = timezone.now() + timedelta(days) if days else None
            token, secret = issue_audited(COMMAND_LINE, user, "create_token", expires_at, scope)
        if token.expires_at and not days:
            self.stderr.write(f"{username} uses single sign-on, so the token expires in {most_days} days")
        self.stdout.write(secret)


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
