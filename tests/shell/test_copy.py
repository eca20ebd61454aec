import os

import pytest

from batchyard_client.errors import ApiError, Invalid
from tests.support.folders import awkward, contents, tar_of, write
from tests.support.waiting import eventually

FIND = "find . -mindepth 1 | sort"


class Interrupted(Exception):
    pass


def interrupt(size):
    raise Interrupted


@pytest.fixture
def here(tmp_path, monkeypatch):
    (folder := tmp_path / "laptop").mkdir()
    monkeypatch.chdir(folder)
    return folder


def test_folders_make_the_round_trip_and_a_cut_copy_changes_nothing(yard, here):
    yard.start()
    source = awkward(here / "mon dossier é")
    assert yard.cli("cp 'mon dossier é' job:").exit_code == 0
    assert yard.sh("'./mon dossier é/run me.sh'; cat 'mon dossier é/link'") == "ran\nà bientôt\n"
    assert yard.cli("cp 'job:mon dossier é' back").exit_code == 0
    assert contents(here / "back") == contents(source)

    # A second copy merges, in each direction.
    write(source, {"-rf": "newer", "empty dir/new": "new"})
    yard.sh("echo kept > 'mon dossier é/theirs'")
    yard.shell.copy_to("job", source)
    yard.shell.copy_from("job", "mon dossier é/.", "back")
    assert contents(here / "back") == contents(source) | {"theirs": (b"kept\n", False)}

    yard.sh("rm -r mon*")
    write(here, {"big/a": "new", "big/z": bytes(2**21)})
    yard.sh("mkdir big; echo old > big/a")
    with pytest.raises(Interrupted):
        yard.shell.copy_to("job", "big", on_progress=interrupt)
    eventually(lambda: yard.sh(f"{FIND} 2>&1; cat big/a"), lambda text: text == "./big\n./big/a\nold\n")
    yard.sh("head -c 2000000 /dev/zero > big/z")
    before, sizes = contents(here), []
    with pytest.raises(Interrupted):
        yard.shell.copy_from(
            "job", "big", on_progress=lambda n: sizes.append(n) or sum(sizes) < 10**6 or interrupt(n)
        )
    assert contents(here) == before

    assert (
        yard.cli("cp job:absent .") == "the copy failed in the container: there is no file or folder absent"
    )
    assert yard.cli("cp big job:no/such") == "the copy failed in the container: there is no folder ./no/"
    assert "may enter it" in yard.cli("cp job:big x", by=yard.team.viewer)
    if not yard.is_local:
        assert "the container's user may not write in /bin/" in yard.cli("cp big job:/bin")


def test_paths_mean_what_they_do_to_cp(local, here):
    local.start()
    write(here, {"a": "1", "-b": "2", "d/c": "3"})
    (here / "latest").symlink_to("a")
    for line in ("a job:renamed", "a ./-b job:two", "d/. job:", "d/ job:new/", "latest job:"):
        assert local.cli(f"cp {line}").exit_code == 0
    assert local.sh(FIND).split() == [
        *("./c", "./latest", "./new", "./new/d", "./new/d/c", "./renamed", "./two", "./two/-b", "./two/a")
    ]
    local.sh("test ! -L latest && ln -s two/-b link && ln -s two folder")
    assert local.cli("cp job:link job:folder job:two/-b out").exit_code == 0
    assert {name: each and each[0] for name, each in contents(here / "out").items()} == {
        "link": b"2",
        "-b": b"2",
        "folder": None,
        "folder/a": b"1",
        "folder/-b": b"2",
    }
    assert local.cli("cp absent job:").endswith("absent: No such file or directory")
    assert local.cli("cp job:c no/such") == "there is no folder no"
    assert [local.cli(f"cp {line}").exit_code for line in ("a b", "job:a job:b", "job:a")] == [2, 2, 2]


def test_a_conflict_is_found_before_anything_is_replaced(local, here):
    local.start()
    write(here, {"d/a": "ours", "d/z/file": "ours"})
    local.sh("mkdir d; echo theirs > d/a; echo theirs > d/z; mkfifo pipe")
    os.mkfifo(here / "pipe")
    before = contents(here / "d")
    assert "./d/z is not a folder, so a folder cannot replace it" in local.cli("cp d job:")
    assert "d/z is a folder, so a file cannot replace it" in local.cli("cp job:d .")
    assert (local.sh("ls -A d; cat d/*"), contents(here / "d")) == ("a\nz\ntheirs\ntheirs\n", before)
    for line in ("d/a job:pipe", "job:d/a pipe"):
        assert "pipe is a device or a pipe" in local.cli(f"cp {line}")


def test_no_archive_writes_outside_its_folder(local, here, tmp_path):
    """The container's `tar` is the job's own program, and can print anything."""
    tools = write(tmp_path / "tools", {"tar": f"#!/bin/sh\ncat {tmp_path}/archive\n"})
    (tools / "tar").chmod(0o755)
    local.start(env=[{"name": "PATH", "value": f"{tools}:{os.environ['PATH']}"}])
    local.sh("mkdir out")
    (outside := here / "outside").mkdir()
    (here / "into/out").mkdir(parents=True)
    (here / "into/out/planted").symlink_to(outside)
    before = contents(here)
    for archive in (
        tar_of(("../../../outside/file", b"x")),
        tar_of(("out/link", b"2", str(outside)), ("out/link/file", b"x")),
        tar_of(("out/planted/file", b"x")),
        tar_of(("out", b"2", str(outside))),
        tar_of(("out/file", b"x"), ("other", b"x")),
        tar_of(("out/file", b"x"))[:1024],
    ):
        (tmp_path / "archive").write_bytes(archive)
        with pytest.raises(Invalid):
            local.shell.copy_from("job", "out", "into")
        assert contents(here) == before
    (tools / "tar").write_text("#!/bin/sh\necho no space left >&2; exit 2\n")
    with pytest.raises(ApiError, match="failed in the container: no space left"):
        local.shell.copy_to("job", "into")
