"""What a local container's output takes on disk, and what a reader is told of the rest."""

import errno
import re
import shutil
from pathlib import Path

import pytest

from batchyard.cluster.interface import PodRef
from batchyard.cluster.local.logs import LocalLogs
from batchyard.cluster.local.output import Output
from tests.support.manifests import job, node

CAP = 512 * 1024


@pytest.fixture
def cluster(control):
    control.settings.LOG_CAP_BYTES = CAP
    return control.on_local_nodes(node("n1"))


def test_a_running_pod_keeps_little_more_than_the_cap(api, cluster):
    whole = "".join(f"{number}\n" for number in range(1, 1_000_001))
    text = api.prints(job_id := api.submit(job(script="seq 1000000; sleep 99")), "\n1000000\n")
    start, missing = whole[: CAP // 10].removesuffix("\n"), len(whole) - CAP - CAP // 10
    assert text == f"{start}\n({missing:,} bytes of this log were not kept)\n{whole[-CAP:]}"
    assert api.logs(job_id, "tail=50000").split() == whole.split()[-50_000:]
    assert sum(each.stat().st_size for each in cluster.folder.glob("pods/*/*/*.log*")) < 2 * CAP
    api.reaches(job_id, "Running")  # until then, a pod may not have a folder yet
    shutil.rmtree(cluster.folder / "pods")
    assert "could not be kept" in api.logs(job_id)


def test_a_follower_that_is_outrun_is_told_how_much_it_missed(api, cluster):
    text = api.logs(api.submit(job(script="echo a; sleep 0.5; head -c 9000000 /dev/zero")), "follow=true")
    missed = re.findall(r"([\d,]+) bytes of this log were not kept", text)
    given = text.count("\0") + 2 * text.startswith("a\n")
    assert given + sum(int(each.replace(",", "")) for each in missed) == 9_000_002


def test_writing_to_dev_stderr_does_not_empty_the_log(api, cluster):
    api.reaches(job_id := api.submit(job(script="echo one; echo two > /dev/stderr")), "Completed")
    assert api.logs(job_id) == "one\ntwo\n"


def test_output_that_a_full_disk_refuses_is_marked(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    (folder := tmp_path / "default" / "pod").mkdir(parents=True)
    output = Output(folder, "main")
    for chunk, is_refused in ((b"one", False), (b"12", True), (b"3", True), (b"two\n", False), (b"45", True)):
        with monkeypatch.context() as patch:
            if is_refused:
                patch.setattr(Path, "open", refuse)
            output._write(chunk)
    assert b"".join(
        LocalLogs(tmp_path).read(PodRef("default", "pod"), "main", None)
    ).decode().splitlines() == [
        "one",
        "(3 bytes of this log were not kept)",
        "two",
        "(2 bytes of this log were not kept)",
    ]


def test_jobs_wait_while_the_disk_is_full(api, cluster, monkeypatch):
    monkeypatch.setattr("batchyard.core.disk._space", lambda folder: (0, 2**30))
    assert "disk of the state folder is full" in api.waits(api.submit(job()), "ClusterRefused")
