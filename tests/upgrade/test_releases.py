"""Each folder here holds a database of one release, and what that release's API said of it."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from django.core.management import call_command
from django.db import connection

from tests.support import everything
from tests.support.api import api_for
from tests.support.databases import address, in_an_empty_database, run
from tests.support.manifests import job, node

RELEASES = sorted(each.parent for each in Path(__file__).parent.glob("*/sqlite.sql"))


def as_far_as(old, new):
    """`new` without the fields that have been added since."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_a_releases_database_migrates_reads_the_same_and_schedules(release, control, tmp_path):
    dump = (release / f"{connection.vendor}.sql").read_text("utf-8")
    with in_an_empty_database(tmp_path):
        if connection.vendor == "postgresql":
            run(
                "psql",
                "--no-psqlrc",
                "--single-transaction",
                "--set=ON_ERROR_STOP=1",
                "--file=-",
                address(),
                stdin=dump,
            )
        else:
            with closing(sqlite3.connect(address())) as database:
                database.executescript(dump)
        call_command("migrate", verbosity=0)
        then = json.loads((release / f"{connection.vendor}.json").read_text())
        assert as_far_as(then, everything.answers()) == then

        api = api_for("newcomer", admin=True)
        control.on_local_nodes(node("n1", gpu=5))
        try:
            [pending] = api.get("jobs/?name=pending")["results"]
            api.reaches(pending["id"], "Completed")
            api.reaches(api.submit(job("new")), "Completed")
        finally:
            control.stop()
