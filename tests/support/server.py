"""`batchyard up` as a user runs it, on whichever database and broker the suite runs on."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import cache
from uuid import uuid4

import psycopg
import pytest

from tests.support.api import Api
from tests.support.waiting import eventually

BATCHYARD = [sys.executable, "-m", "batchyard"]
UP = (*BATCHYARD, "up", "--port", "0")
_FORGET_ID = "DELETE FROM control_installation"  # so that each server makes an id of its own


def clean_environment():
    ours = ("BATCHYARD_", "DJANGO_", "PYTEST_")
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)}


class Server:
    def __init__(self, folder):
        self.folder, self.state = folder, folder / "state"
        self.environment = clean_environment() | {"BATCHYARD_STATE": str(self.state)}
        self.process = None

    def start(self, *options, command=UP, seconds=180, **environment):
        if command == UP:
            self._skip_migrations()
            environment.setdefault("HOME", str(self.folder))  # so that a pod's shell finds no startup files
        (self.state / "client.json").unlink(missing_ok=True)
        with (self.folder / "output").open("w") as output:
            self.process = subprocess.Popen(
                [*command, *map(str, options)],
                env=self.environment | environment,
                stdout=output,
                stderr=output,
                cwd=self.folder,
                start_new_session=True,
            )
        eventually(
            lambda: (self.state / "client.json").exists() or self.process.poll() is not None, seconds=seconds
        )
        assert self.process.poll() is None, self.output
        return Api(**json.loads((self.state / "client.json").read_text()))

    def _skip_migrations(self):
        """They take a third of a start. The tests of fresh installs still begin with no database."""
        if url := self.environment.get("BATCHYARD_DATABASE_URL"):
            with psycopg.connect(url) as connection:
                if connection.execute("SELECT to_regclass('django_migrations')").fetchone()[0]:
                    return
            name, template = url.rpartition("/")[2], _migrated_postgres(self.folder.parent)
            _administer(f"DROP DATABASE {name}", f"CREATE DATABASE {name} TEMPLATE {template}")
        elif not (database := self.state / "batchyard.db").exists():
            self.state.mkdir(mode=0o700, exist_ok=True)
            shutil.copy(_migrated_sqlite(self.folder.parent), database)

    def use_services(self):
        """Gives the server an empty database of its own, and returns that database's name."""
        name, url = f"up_{uuid4().hex}", os.environ["BATCHYARD_DATABASE_URL"]
        _administer(f"CREATE DATABASE {name}")
        self.environment["BATCHYARD_DATABASE_URL"] = f"{url.rpartition('/')[0]}/{name}"
        self.environment["BATCHYARD_BROKER_URL"] = os.environ["BATCHYARD_BROKER_URL"]
        return name

    @property
    def output(self):
        return (self.folder / "output").read_text()

    def stop(self, number=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, number)
        return self.process and self.process.wait(60)

    def run(self, *arguments, stdin=None, **environment):
        return subprocess.run(
            [*BATCHYARD, *map(str, arguments)],
            env=self.environment | environment,
            input=stdin,
            capture_output=True,
            text=True,
            cwd=self.folder,
            timeout=120,
        )

    def file(self, name, *manifests):
        (self.folder / name).write_text("\n---\n".join(map(json.dumps, manifests)))
        return self.folder / name


def _administer(*statements):
    with psycopg.connect(os.environ["BATCHYARD_DATABASE_URL"], autocommit=True) as connection:
        for each in statements:
            connection.execute(each)


@cache
def _migrated_postgres(parent):
    (folder := parent / "migrated-postgres").mkdir()
    server = Server(folder)
    name = server.use_services()
    assert server.run("manage", "migrate").returncode == 0
    with psycopg.connect(server.environment["BATCHYARD_DATABASE_URL"]) as connection:
        connection.execute(_FORGET_ID)
    return name


@cache
def _migrated_sqlite(parent):
    (folder := parent / "migrated-sqlite").mkdir()
    server = Server(folder)
    assert server.run("manage", "migrate").returncode == 0
    with closing(sqlite3.connect(server.state / "batchyard.db")) as database, database:
        database.execute(_FORGET_ID)
    return server.state / "batchyard.db"


@pytest.fixture
def server(tmp_path):
    server = Server(tmp_path)
    if "BATCHYARD_DATABASE_URL" in os.environ:
        server.use_services()
    yield server
    server.stop()
    if server.process:
        print(server.output)
