import sqlite3
from contextlib import closing

from django.db import connection

from tests.support import everything
from tests.support.databases import address, in_an_empty_database, run
from tests.support.manifests import job


def test_a_backup_restores_whole(control, api, tmp_path):
    everything.fill(control, api)
    before, backup = everything.answers(), tmp_path / "backup"
    if connection.vendor == "postgresql":
        run("pg_dump", "--format=custom", f"--file={backup}", address())
    else:
        with closing(sqlite3.connect(address())) as source, closing(sqlite3.connect(backup)) as target:
            source.backup(target)
    api.submit(job("after-the-backup"))

    with in_an_empty_database(tmp_path):
        if connection.vendor == "postgresql":
            run("pg_restore", "--no-owner", "--exit-on-error", f"--dbname={address()}", backup)
        else:
            backup.rename(address())
        assert everything.answers() == before
        # So tokens and sequences work.
        assert api.job(api.submit(job("after-the-restore")))["owner"] == "admin"
