"""Django's command, audited."""

from getpass import getuser
from typing import Any

from django.contrib.auth.management.commands import changepassword

from batchyard.accounts.audit import COMMAND_LINE
from batchyard.accounts.users import note_new_password


class Command(changepassword.Command):
    def handle(self, *arguments: Any, **options: Any) -> str | None:
        # No transaction: it would hold SQLite's lock for as long as the prompt waits.
        said = super().handle(*arguments, **options)
        note_new_password(COMMAND_LINE, options["username"] or getuser())
        return said
