"""Django's command, audited."""

from typing import Any

from django.contrib.auth.management.commands import createsuperuser
from django.db.models.signals import post_save

from batchyard.accounts.audit import COMMAND_LINE, Change, audit
from batchyard.accounts.models import User
from batchyard.accounts.users import audited


class Command(createsuperuser.Command):
    def handle(self, *arguments: Any, **options: Any) -> None:
        post_save.connect(_record, User)  # the name may come from a prompt
        try:
            super().handle(*arguments, **options)
        finally:
            post_save.disconnect(_record, User)


def _record(instance: User, **others: Any) -> None:
    audit(COMMAND_LINE, Change("create", "User", instance.username, after=audited(instance)))
