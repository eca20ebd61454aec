"""`batchyard up` with its state folder on a small file system, in a mount namespace of the test's own."""

import errno
import os
import subprocess
from pathlib import Path

import pytest
import urllib3
from django.db import OperationalError

from batchyard.accounts.models import Token
from batchyard.cluster.interface import PodRef
from batchyard.cluster.local.logs import LocalLogs
from batchyard.core import disk
from tests.support.manifests import job, node
from tests.support.server import BATCHYARD
from tests.support.waiting import eventually

MIB = 2**20
FULL = "disk of the state folder is full"


@pytest.fixture
def inside(server):
    """Gives the start of a command that sees the 24 MiB disk. The test itself sees it as `server.state`."""
    if "BATCHYARD_DATABASE_URL" in server.environment:
        pytest.skip("it is about SQLite's disk")
    server.state.mkdir()
    script = 'mount -t tmpfs -o size=24m small "$0" && echo mounted && read line'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, server.state]
    try:
        holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    except FileNotFoundError:
        pytest.skip("needs unshare")
    with holder:
        if not holder.stdout.readline():
            pytest.skip("needs user and mount namespaces")
        server.state = Path(f"/proc/{holder.pid}/root{server.state}")
        yield ["nsenter", "--target", str(holder.pid), "--user", "--mount", "--preserve-credentials"]
        server.stop()


def fill(path):
    with (
        path.open("ab", buffering=0) as file,
        pytest.raises(OSError, check=lambda e: e.errno == errno.ENOSPC),
    ):
        while True:
            file.write(bytes(64 * 1024))


def readiness(api):
    answer = urllib3.request("GET", f"{api.url}/readyz")
    return answer.status, answer.data.decode()


def first_refusal(api, name):
    """SQLite writes for a while into the space that its journal already has."""
    for number in range(500):
        answer = api.send("POST", "jobs/", job(f"{name}-{number}", "true #" + "x" * 50_000, cpu=999))
        if answer.status != 201:
            return answer.refusal
    return None


def test_logs_cannot_fill_the_disk_and_whatever_does_is_named_and_can_be_deleted(server, inside):
    api = server.start(command=[*inside, *BATCHYARD, "up", "--port", "0"])
    for name in ("chatty", "chattier"):
        chatty = api.submit(job(name, "yes 0123456789abcdef | head -c 34000000; echo last line"))
        api.reaches(chatty, "Completed")
        text = api.logs(chatty)
        assert ("bytes of this log were not kept" in text, text.endswith("last line\n")) == (True, True)
    assert readiness(api) == (200, "ok\n")

    waiting = api.submit(job(cpu=999))
    fill(server.state / "somebody-elses")
    assert first_refusal(api, "first")[0] == 503
    api.ok("DELETE", f"jobs/{waiting}/", status=204)
    (server.state / "somebody-elses").unlink()

    # The reserve is spent, and this one takes any space as soon as it is freed.
    greedy = api.submit(job("greedy", "while :; do cat /dev/zero >> big 2>&-; sleep 0.01; done"))
    assert FULL in eventually(lambda: readiness(api), lambda answer: answer[0] == 503)[1]
    status, detail = first_refusal(api, "second")
    assert (status, FULL in detail, FULL in api.get("status/")["problem"]) == (503, True, True)
    doctor = subprocess.run(
        [*inside, *BATCHYARD, "doctor"], env=server.environment, capture_output=True, text=True
    )
    assert any(line.startswith("FAULT") and FULL in line for line in doctor.stdout.splitlines())
    # A `cat` that has its file open when the file is removed fills the disk once more, until it fails.
    eventually(lambda: api.send("DELETE", f"jobs/{greedy}/").status == 204)
    accepted = eventually(
        lambda: api.send("POST", "jobs/", job("quiet", "echo hello")), lambda answer: answer.status == 201
    )
    api.reaches(quiet := accepted.json["id"], "Completed")
    assert readiness(api) == (200, "ok\n")
    assert api.logs(quiet) == "hello\n"


def test_only_a_confirmed_deletion_removes_files_from_a_full_disk(api, client, control, monkeypatch):
    control.on_local_nodes(node("n1"))
    api.reaches(job_id := api.submit(job(script="echo kept")), "Completed")
    control.stop()
    client.force_login(Token.objects.get().user)
    monkeypatch.setattr(disk, "_space", lambda folder: (0, 100 * MIB))
    for confirmed in ("", "yes"):
        assert list(control.folder.glob("pods/*/*"))
        form = {"command": "delete", "job": f"{job_id}:Completed", "confirmed": confirmed}
        client.post("/jobs/bulk/", form)
    assert not list(control.folder.glob("pods/*/*"))


def test_a_page_names_the_full_disk_and_a_token_still_works(api, client, monkeypatch):
    def fail(*arguments, **options):
        raise OperationalError("disk I/O error")

    client.force_login(Token.objects.get().user)
    monkeypatch.setattr(disk, "_space", lambda folder: (0, 100 * MIB))
    monkeypatch.setattr("django.conf.settings.DATABASE_URL", "")
    monkeypatch.setattr("django.db.models.QuerySet.update", fail)
    job_id = api.submit(job())
    answer = client.post(f"/jobs/{job_id}/command/", {"command": "delete"})
    assert (answer.status_code, FULL in answer.text) == (503, True)


def test_a_pods_folder_is_removed_although_the_pod_writes_to_it_meanwhile(tmp_path, monkeypatch):
    (work := tmp_path / "default/greedy/work").mkdir(parents=True)
    remove = os.rmdir

    def write_first(*arguments, **options):
        monkeypatch.setattr(os, "rmdir", remove)
        (work / "big").touch()
        remove(*arguments, **options)

    monkeypatch.setattr(os, "rmdir", write_first)
    LocalLogs(tmp_path).forget(PodRef("default", "greedy"))
    assert list(tmp_path.glob("default/*")) == []
