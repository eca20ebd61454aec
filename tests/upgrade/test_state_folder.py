"""A team's state folder and database from release 0.1.0, opened by today's `batchyard up`."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from tests.support.api import Api
from tests.support.databases import run
from tests.support.manifests import job, node
from tests.support.waiting import eventually

STATE = Path(__file__).with_name("0.1.0-state")


def restore(server):
    url = server.environment.get("BATCHYARD_DATABASE_URL")
    shutil.copytree(STATE / ("postgresql" if url else "sqlite"), server.state)
    dump = (server.state / "dump.sql").read_text("utf-8")
    if url:
        run(
            "psql",
            "--no-psqlrc",
            "--single-transaction",
            "--set=ON_ERROR_STOP=1",
            "--file=-",
            url,
            stdin=dump,
        )
    else:
        with closing(sqlite3.connect(server.state / "batchyard.db")) as database:
            database.executescript(dump)


def test_it_opens_whole_and_its_work_goes_on_under_the_new_rules(server):
    restore(server)
    admin = server.start("--nodes", server.file("nodes.yaml", node("n1", gpu=8)))
    alice, bob = (
        Api(server.run("manage", "create_token", name).stdout.strip(), admin.url) for name in ("alice", "bob")
    )
    jobs = {each["name"]: each["id"] for each in admin.get("jobs/")["results"]}
    assert alice.logs(jobs["done"]) == "kept\n"

    access = {each["name"]: each["spec"].get("access") for each in admin.get("queues/")["results"]}
    assert access["team"] == {
        "secrets": ["hub", "mpi-ssh", "wandb"],
        "allow": ["criticalPriority", "localProcesses"],
        "maxGracePeriod": 3600,
    }
    assert (access["default"], access["idle"]) == ({"openToAll": True, "secrets": ["bobs"]}, None)
    assert "localProcesses" in bob.send("POST", "jobs/", job()).refusal[1]

    # The queue nlp was deleted below `old`, and made again below `new`, which bob views.
    assert bob.send("GET", f"jobs/{jobs['done']}/logs/").status == 404
    hours = [
        admin.get(f"usage/?from=2026-01-01&queue={name}")["total"]["gpuHours"] for name in ("old", "new")
    ]
    assert (hours[0] > 0, hours[1]) == (True, 0)

    alice.command(jobs["suspended"], "resume")
    for name in ("waiting", "suspended"):
        alice.reaches(jobs[name], "Completed")
    assert alice.flow_ends(alice.get("flows/")["results"][0]["id"])["phase"] == "Completed"
    [schedule] = alice.get("cronjobs/")["results"]
    runs = eventually(
        lambda: alice.get(f"jobs/?parent=cronjob/{schedule['id']}&phase=Completed")["results"], seconds=90
    )
    assert alice.logs(runs[0]["id"]) == "scheduled\n"
