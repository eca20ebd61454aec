"""Django's command, audited, and with Batchyard's rule for names."""

from typing import Any

from django.contrib.auth.management.commands import createsuperuser
from django.core.management import CommandError
from django.db.models.signals import post_save, pre_save

from batchyard.accounts.audit import COMMAND_LINE, AuditedChange, audit
from batchyard.accounts.models import User
from batchyard.accounts.users import audited, require_free_name
from batchyard.core.errors import Conflict


class Command(createsuperuser.Command):
    def handle(self, *arguments: Any, **options: Any) -> None:
        pre_save.connect(_check, User)  # the name may come from a prompt
        post_save.connect(_record, User)
        try:
            super().handle(*arguments, **options)
        except Conflict as refusal:
            raise CommandError(refusal) from None
        finally:
            pre_save.disconnect(_check, User)
            post_save.disconnect(_record, User)


def _check(instance: User, **others: Any) -> None:
    require_free_name(instance.username)


def _record(instance: User, **others: Any) -> None:
    audit(COMMAND_LINE, AuditedChange("create", "User", instance.username, after=audited(instance)))
