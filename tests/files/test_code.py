"""Sending a folder, and who may use it."""

import gzip
import subprocess
from datetime import timedelta

import pytest
from django.utils import timezone

from batchyard.jobs.files.code import remove_unused_code
from batchyard.jobs.models import Job, Snapshot
from batchyard_client import Client, NotFound, TooLarge
from tests.support.folders import awkward, contents, tar_of, write
from tests.support.manifests import flow, job, step, template


@pytest.fixture
def stored(control):
    """The archives in the storage."""
    return lambda: sorted(control.folder.glob("logs/_code/*"))


def test_a_folder_is_stored_once_without_what_is_ignored_and_comes_back_whole(sdk, bob, stored, tmp_path):
    wanted = contents(source := write(awkward(tmp_path / "source"), {".gitignore": "*.pt\n"}))
    write(source, {"model.pt": "large", ".git/config": "", "empty dir/inner/.batchyardignore": "*"})
    code = sdk.code.upload(source)
    assert Client(sdk.server.url, bob.token).code.upload(source) == sdk.code.upload(source) == code
    assert len(stored()) == 1
    sdk.code.download(code["digest"], tmp_path / "copy")
    assert contents(tmp_path / "copy") == wanted


def test_the_job_shows_the_commit(cli, api, stored, tmp_path):
    source = write(tmp_path / "source", {"train.py": ""})
    git = ["git", "-C", source, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "first"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    cli(f"run --name clean --image i --code {source} -- true")
    write(source, {"train.py": "changed"})
    cli(f"run --name dirty --image i --code {source} -- true")
    assert f"commit {commit}\n" in cli("describe clean")
    assert f"commit {commit} with changes\n" in cli("describe dirty")


def test_over_the_limit_the_largest_files_are_named(sdk, api, stored, settings, tmp_path):
    settings.CODE_CAP_BYTES = 2**20
    source = write(tmp_path / "source", {"data/big.bin": bytes(2**21), "small": "x"})
    with pytest.raises(
        TooLarge, match=r"limit for code is 1 MiB. The largest files are data/big.bin \(2 MiB\)"
    ):
        sdk.code.upload(source)
    assert api.send("POST", "code/", gzip.compress(tar_of(("big.bin", bytes(2**21))))).status == 413
    assert stored() == []


@pytest.mark.parametrize(
    "archive",
    [
        gzip.compress(tar_of(("../outside", b"x"))),
        gzip.compress(tar_of(("link", b"2", "/etc"), ("link/passwd", b"x"))),
        gzip.compress(tar_of(("whole", bytes(5000))))[:-20],
        tar_of(("plain", b"x")),
    ],
    ids=["outside", "through a link", "cut", "not gzip"],
)
def test_an_archive_that_a_pod_could_not_unpack_safely_is_refused(api, stored, archive):
    assert (api.send("POST", "code/", archive).status, stored()) == (400, [])


def test_a_digest_gives_no_right_to_the_code(sdk, team, stored, tmp_path):
    code = Client(sdk.server.url, team.submitter.token).code.upload(write(tmp_path / "source", {"a": "b"}))
    team.submitter.submit(job(queue="team", spec={"code": code}))
    for other in (team.viewer, team.outsider):
        with pytest.raises(NotFound):
            Client(sdk.server.url, other.token).code.download(code["digest"], tmp_path / "copy")
        assert (
            "has no such code" in other.send("POST", "jobs/", job("own", spec={"code": code})).json["detail"]
        )
    assert team.lead.send("GET", f"code/{code['digest']}/archive/").status == 200


def test_clones_and_the_steps_of_a_flow_get_the_same_snapshot(cli, desk, stored, tmp_path):
    source = write(tmp_path / "source", {"a": "b"})
    cli(f"apply --code {source} -f -", [job("lone"), flow(step("a"), step("b", "a"))])
    cli("clone lone")
    desk.settle().finish("a")
    [snapshot] = Snapshot.objects.all()
    assert {each.name: each.spec["code"] for each in Job.objects.all()} == {
        name: {"digest": snapshot.digest} for name in ("lone", "lone-2", "flow-a", "flow-b")
    }


def test_code_goes_once_nothing_needs_it(sdk, api, stored, tmp_path):
    codes = [sdk.code.upload(write(tmp_path / name, {name: ""})) for name in ("run", "named", "unused")]
    api.apply(job(spec={"code": codes[0]}), template(spec={"code": codes[1]}))
    Snapshot.objects.update(used_at=timezone.now() - timedelta(days=2))
    remove_unused_code()
    assert ({each.name for each in sdk.code.list()}, len(stored())) == ({"run", "named"}, 2)
    Job.objects.update(logs_expired=True)
    remove_unused_code()
    assert ([each.name for each in sdk.code.list()], len(stored())) == (["named"], 1)
