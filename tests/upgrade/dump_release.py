"""Run by `keep-release`, through pytest for its fixtures. The suite does not collect it."""

import json
import socket
import sqlite3
import sys
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from django.contrib.sessions.models import Session
from django.db import connection

from tests.support import everything
from tests.support.databases import address, run


def test_dump_this_release(control, api):
    """Tokens and passwords are random, and only their hashes outlive this run."""
    everything.fill(control, api)
    answers = everything.answers()
    Session.objects.all().delete()
    if connection.vendor == "postgresql":
        lines = run("pg_dump", "--no-owner", "--no-privileges", address()).split("\n")
        # Leaves out comments, and what only some versions of psql and the server know.
        skipped = ("--", "\\restrict", "\\unrestrict", "SET transaction_timeout")
        dump = "\n".join(line for line in lines if line and not line.startswith(skipped))
    else:
        with closing(sqlite3.connect(address())) as database:
            dump = "\n".join(database.iterdump())
    private = (f"{tempfile.gettempdir()}/", sys.prefix, socket.gethostname(), api.token)
    assert not [each for each in private if len(each) > 4 and each in dump]

    folder = Path(__file__).with_name(version("batchyard"))
    folder.mkdir(exist_ok=True)
    assert not (folder / f"{connection.vendor}.sql").exists(), (
        "a release's fixtures never change: raise the version"
    )
    (folder / f"{connection.vendor}.sql").write_text(f"{dump}\n", "utf-8")
    entries = (
        f"{json.dumps(path)}:{json.dumps(each, separators=(',', ':'))}" for path, each in answers.items()
    )
    (folder / f"{connection.vendor}.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")
