"""What `up` does to the database before any other process opens it."""

from pathlib import Path

from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import Error as DatabaseError
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.utils.crypto import get_random_string

from batchyard.accounts.audit import COMMAND_LINE
from batchyard.accounts.models import User
from batchyard.accounts.services import user_with_token
from batchyard.accounts.tokens import issue_audited
from batchyard.accounts.users import saving, user_named_like
from batchyard.cli.demo.teams import add_teams, remove_teams
from batchyard.cli.startup import write_private
from batchyard.controller.installation import claim_back_end
from batchyard.core.disk import disk_problem
from batchyard.core.environment import SettingError
from batchyard.leadership.models import Lease

ADMIN = "admin"


def prepare_database(state: Path, with_demo_teams: bool) -> str:
    """Returns an admin's token."""
    try:
        if not (settings.DATABASE_URL or connection.introspection.table_names()):
            create_tables()
        call_command("migrate", verbosity=0, skip_checks=True)
        if not with_demo_teams:
            remove_teams()
        claim_back_end()
        if not settings.DATABASE_URL:
            # We hold the state folder's lock, so whoever held the lease is dead.
            Lease.objects.update(expires_at=None)
        token = _admin_token(state / "admin-token")
        if with_demo_teams:
            add_teams()
        return token
    except DatabaseError as error:
        if problem := disk_problem():
            raise SettingError(f"{state}: {problem}, such as those in {state / 'pods'}") from None
        place = "BATCHYARD_DATABASE_URL" if settings.DATABASE_URL else state / "batchyard.db"
        raise SettingError(f"{place}: the database cannot be used: {str(error).strip()}") from None
    finally:
        connection.close()


def create_tables() -> None:
    """Gives an empty database what its migrations would, which takes SQLite ten times as long."""
    migrations = MigrationLoader(None).disk_migrations
    with connection.schema_editor() as editor:
        editor.create_model(rows := MigrationRecorder.Migration)
        for model in apps.get_models():
            if not model._meta.proxy:
                editor.create_model(model)
        rows.objects.bulk_create(rows(app=app, name=name) for app, name in migrations)


def _admin_token(file: Path) -> str:
    admin = User.objects.filter(is_superuser=True, is_active=True).order_by("id").first()
    if admin is None:
        password = get_random_string(20)
        admin = (
            User.objects.filter(username=ADMIN).first()
            or User.objects.filter(username=user_named_like(ADMIN)).first()
            or User(username=ADMIN)
        )
        with saving(COMMAND_LINE, admin):
            admin.is_superuser = admin.is_active = True
            admin.set_password(password)
        print(f"Created the user {admin} with the password {password} (it is not shown again)", flush=True)
    token = file.read_text() if file.exists() else ""
    if user_with_token(token) != admin:
        write_private(file, token := issue_audited(COMMAND_LINE, admin, "batchyard up").secret)
    return token
