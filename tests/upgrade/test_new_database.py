"""`batchyard up` makes a new SQLite database without running the migrations."""

import pytest
from django.apps import apps
from django.core.management import call_command
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from batchyard.cli.installation import create_tables
from tests.support.databases import in_an_empty_database


def contents():
    found = {"migrations": set(MigrationRecorder(connection).applied_migrations())}
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            columns = {row[1:] for row in cursor.execute(f"PRAGMA table_info({table})").fetchall()}
            rules = connection.introspection.get_constraints(cursor, table).values()
            conditions = cursor.execute(
                "SELECT sql FROM sqlite_master WHERE tbl_name = %s AND sql LIKE '%% WHERE %%'", [table]
            ).fetchall()
            found[table] = columns, sorted(map(repr, rules)), sorted(conditions)
    return found | {model._meta.label: model._base_manager.count() for model in apps.get_models()}


@pytest.mark.laptop
@pytest.mark.django_db(transaction=True)
def test_it_has_what_the_migrations_would_have_made(tmp_path):
    made = {}
    for is_quick in (True, False):
        (folder := tmp_path / str(is_quick)).mkdir()
        with in_an_empty_database(folder):
            if is_quick:
                create_tables()
            call_command("migrate", verbosity=0)
            made[is_quick] = contents()
    assert made[True] == made[False]
