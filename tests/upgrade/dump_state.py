"""Makes `0.1.0-state`: what a team had at work on release 0.1.0, through that release's own `batchyard up`.

The suite does not collect it. Run it with pytest in a checkout of that release, with and without
tests/bin/with-services, and with DUMP_TO naming the folder.
"""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from tests.support.api import Api
from tests.support.databases import run
from tests.support.manifests import cronjob, flow, job, node, queue, step, template
from tests.support.waiting import eventually


def secret(name):
    return {"envFrom": [{"secretRef": {"name": name, "optional": True}}]}


def test_dump_a_state_folder(server):
    admin = server.start("--nodes", server.file("nodes.yaml", node("n1", gpu=1)))
    alice, bob = (
        Api(server.run("manage", "create_token", name).stdout.strip(), admin.url) for name in ("alice", "bob")
    )
    admin.apply(queue("old"), queue("new"), queue("nlp", parent="old"), queue("team"), queue("idle"))
    for user, name, role in (
        ("alice", "team", "submitter"),
        ("alice", "old", "submitter"),
        ("bob", "new", "viewer"),
    ):
        admin.ok("POST", "memberships/", {"queue": name, "user": user, "role": role}, 201)

    done = job("done", "echo kept; sleep 2", queue="nlp", gpu=1)
    alice.reaches(alice.submit(done), "Completed")
    eventually(lambda: admin.get("usage/")["total"]["gpuHours"])
    admin.ok("DELETE", "queues/nlp/", status=204)
    admin.apply(queue("nlp", parent="new"))
    bob.reaches(bob.submit(job("once", **secret("bobs"))), "Completed")

    lasting = {"terminationGracePeriodSeconds": 3600, "priorityClassName": "system-cluster-critical"}
    nightly = job(script="echo scheduled", queue="team", gpu=2, pod=lasting, **secret("wandb"))["spec"]
    *_, suspended, waiting = alice.apply(
        template(parameters=[{"name": "key", "default": "hub"}], queue="team", **secret("${{ params.key }}")),
        cronjob("* * * * *", concurrencyPolicy="Forbid", jobTemplate={"spec": nightly}),
        flow(step("a", job=job(gpu=2)["spec"]), step("b", "a", template="stage"), queue="team"),
        job("suspended", queue="team", gpu=2),
        job("waiting", queue="team", gpu=2, **secret("mpi-ssh")),
    )
    alice.command(suspended, "suspend")
    eventually(
        lambda: "largest node" in alice.job(waiting)["reason"] and alice.get("jobs/?name=flow-a")["results"]
    )
    server.stop()

    folder, url = Path(os.environ["DUMP_TO"]), server.environment.get("BATCHYARD_DATABASE_URL")
    if url:
        skipped = ("--", "\\restrict", "\\unrestrict", "SET transaction_timeout")
        lines = run("pg_dump", "--no-owner", "--no-privileges", url).split("\n")
        dump = "\n".join(line for line in lines if line and not line.startswith(skipped))
    else:
        with closing(sqlite3.connect(server.state / "batchyard.db")) as database:
            dump = "\n".join(database.iterdump())
    folder /= "postgresql" if url else "sqlite"
    for part in ("logs", "pods"):
        if (server.state / part).exists():
            shutil.copytree(server.state / part, folder / part)
    (folder / "dump.sql").write_text(f"{dump}\n", "utf-8")
