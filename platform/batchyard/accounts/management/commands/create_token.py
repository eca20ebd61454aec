from argparse import ArgumentParser
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management.base import BaseCommand, CommandError

from batchyard.accounts.models import User
from batchyard.accounts.services import issue_token


class Command(BaseCommand):
    help = "Prints a new API token for a user, and creates the user if need be."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("username")
        parser.add_argument("--admin", action="store_true", help="make the user an admin")
        parser.add_argument("--replace", action="store_true", help="revoke the user's other tokens")

    def handle(self, username: str, admin: bool, replace: bool, **options: Any) -> None:
        user = User.objects.filter(username=username).first() or User(username=username)
        if user.pk is None:
            user.set_unusable_password()
        user.is_superuser |= admin
        try:
            user.full_clean()
        except ValidationError as error:
            raise CommandError(f"username: {' '.join(error.messages)}") from None
        user.save()
        if replace:
            user.tokens.all().delete()
        self.stdout.write(issue_token(user, "create_token"))
