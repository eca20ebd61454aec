"""A second database beside the tests' own, and the programs that copy one."""

import os
import subprocess
from contextlib import contextmanager
from uuid import uuid4

from django.contrib.contenttypes.models import ContentType
from django.db import connection


def address():
    """Of the database in use, as its own programs take it."""
    name = connection.settings_dict["NAME"]
    url = os.environ.get("BATCHYARD_DATABASE_URL")
    return f"{url.rpartition('/')[0]}/{name}" if url else str(name)


def run(*command, stdin=None):
    result = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    return result.stdout


@contextmanager
def in_an_empty_database(folder):
    own, is_postgres = connection.settings_dict["NAME"], connection.vendor == "postgresql"
    name = f"copy_{uuid4().hex}" if is_postgres else folder / "copy.db"
    if is_postgres:
        connection.cursor().execute(f"CREATE DATABASE {name}")
    try:
        _use(name)
        yield
    finally:
        _use(own)
        if is_postgres:
            connection.cursor().execute(f"DROP DATABASE {name} WITH (FORCE)")


def _use(name):
    connection.close()
    connection.settings_dict["NAME"] = name
    ContentType.objects.clear_cache()
