"""Code on its way into pods, and artifacts on their way out, on both back ends."""

import shlex
import threading

import pytest

from batchyard.jobs.files import storage
from batchyard.jobs.log_files import drop_logs
from batchyard_client import Client, NotFound
from tests.support.folders import awkward, contents, write
from tests.support.teams import pages_of
from tests.support.waiting import eventually

RUN = "run --image localhost/busybox:1 --queue team"


def client_of(yard, api=None):
    return Client(yard.web.url, (api or yard.team.submitter).token)


def test_a_folder_goes_in_and_comes_out_as_it_was(yard, tmp_path):
    source = awkward(tmp_path / "source")
    script = "set -- ./* .hidden; './run me.sh' && mkdir out && cp -a \"$@\" out"
    result = yard.cli(f"{RUN} --name trip --code {source} --artifact out -f -- sh -c {shlex.quote(script)}")
    assert (result.exit_code, result.stdout.splitlines()[0]) == (0, "ran"), result.output
    assert yard.cli(f"download trip --to {tmp_path}/copy").exit_code == 0
    assert contents(tmp_path / "copy/out") == contents(source)
    with pytest.raises(NotFound):
        client_of(yard, yard.team.outsider).artifacts.download(client_of(yard).jobs.id_of("trip"), tmp_path)


def test_a_pod_that_fails_or_is_stopped_leaves_what_fits_the_limit(yard, tmp_path, settings):
    settings.ARTIFACT_CAP_BYTES, client = 2**20, client_of(yard)
    large = "mkdir out; echo kept > out/small; head -c 2000000 /dev/zero > out/large; exit 3"
    saving = "mkdir out; trap 'echo saved > out/last; exit' TERM; echo up; sleep 999 & wait"
    for name, script in (("failing", large), ("stopped", saving)):
        yard.cli(f"""{RUN} --name {name} --artifact out -- sh -c "{script}" """)
    eventually(lambda: "up" in client.jobs.logs("stopped"))
    client.jobs.wait(client.jobs.suspend("stopped"))
    assert yard.cli(f"download stopped --to {tmp_path}").exit_code == 0
    assert client.jobs.wait("failing").exit_code == 3
    result = yard.cli(f"download failing --to {tmp_path}")
    assert result.exit_code == 1 and "out/large (1.9 MiB) did not fit the limit of 1 MiB" in result.stderr
    assert contents(tmp_path / "out") == {"small": (b"kept\n", False), "last": (b"saved\n", False)}
    assert "ArtifactsNotKept" in [each.type for each in client.jobs.events("failing")]


def test_a_leader_that_ends_in_the_middle_of_a_transfer_loses_nothing(yard, control, tmp_path, monkeypatch):
    """The first reading of the code, and the first writing of the artifacts, never return."""
    client, entered, released = client_of(yard), threading.Semaphore(0), threading.Event()

    def hanging_once(name, part):
        real, calls = getattr(storage, name), []

        def call(path, *more):
            if part in path and not calls:
                calls.append(path)
                entered.release()
                released.wait()
                raise SystemExit
            return real(path, *more)

        monkeypatch.setattr(storage, name, call)

    hanging_once("read", "_code")
    hanging_once("save", "_artifacts")
    source = write(tmp_path / "source", {"input": "whole"})
    yard.cli(f"{RUN} --name cut --code {source} --artifact result -- cp input result")
    try:
        for _ in range(2):
            assert entered.acquire(timeout=60)
            control.restart()
        assert client.jobs.wait("cut", timeout=60).succeeded
        assert yard.cli(f"download cut --to {tmp_path}").exit_code == 0
    finally:
        released.set()
    assert (tmp_path / "result").read_text() == "whole"


def test_each_pod_and_item_has_a_folder_and_the_page_serves_files_as_attachments(
    local, flow_worker, tmp_path
):
    script = "echo $BATCHYARD_ARRAY_INDEX$VC_TASK_INDEX > page.html"
    for options in ("--name gang --replicas 2", "--name sweep --array 3-4"):
        assert local.cli(f"{RUN} {options} --artifact page.html -f -- sh -c '{script}'").exit_code == 0
        local.cli(f"download {options.split()[1]} --to {tmp_path}/copy")
    assert {str(each.parent.name): each.read_text() for each in tmp_path.glob("copy/*/page.html")} == {
        "worker-0": "0\n", "worker-1": "1\n", "3": "3\n", "4": "4\n"
    }  # fmt: skip
    gang, browser = client_of(local).jobs.get("gang"), pages_of("viewer")
    page = browser.get(f"/jobs/{gang.id}/?tab=artifacts").text
    [link] = [each.partition('"')[0] for each in page.split('href="') if "/file/?path=page.html" in each]
    file = browser.get(link)
    assert (file.getvalue(), file["Content-Disposition"]) == (b"0\n", 'attachment; filename="page.html"')
    drop_logs([gang.id])
    assert not (tmp_path / "logs/_artifacts" / gang.id).exists()
