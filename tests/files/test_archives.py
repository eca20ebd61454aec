import io
import os
import random
import subprocess
import tarfile
from tarfile import CHRTYPE, FIFOTYPE, LNKTYPE, SYMTYPE

import pytest

from batchyard_client.archives import BadArchive, Kind, pack, unpack, walk
from batchyard_client.ignoring import IgnoreRules
from tests.support.folders import awkward, contents, tar_of, write


def test_a_folder_comes_back_as_it_was_and_the_system_tar_agrees(tmp_path):
    source, archive = awkward(tmp_path / "source"), io.BytesIO()
    os.link(source / "-rf", source / "second name")
    pack(source, "top", archive)
    unpack(io.BytesIO(archive.getvalue()), tmp_path / "ours")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.getvalue(), check=True)
    unpack(io.BytesIO(subprocess.check_output(["tar", "-c", "-C", source, "."])), tmp_path / "theirs")
    for copy in ("ours/top", "top", "theirs"):
        assert contents(tmp_path / copy) == contents(source)


ESCAPES = {
    "parent": [("a/../../outside/x", b"bad")],
    "absolute": [("OUTSIDE/x", b"bad")],
    "through a link": [("l", SYMTYPE, "../outside"), ("l/x", b"bad")],
    "through two links": [("a", SYMTYPE, "."), ("b", SYMTYPE, "a/../outside"), ("b/kept", b"bad")],
    "through a link that was there": [("old/x", b"bad")],
    "hard link outside": [("h", LNKTYPE, "../outside/kept")],
    "hard link through a link": [("h", LNKTYPE, "old/kept")],
    "hard link to a link": [("f", b""), ("f", SYMTYPE, "../outside/kept"), ("h", LNKTYPE, "f")],
}


@pytest.mark.parametrize("members", ESCAPES.values(), ids=list(ESCAPES))
def test_no_archive_reaches_outside_its_folder(tmp_path, members):
    outside, inside = write(tmp_path / "outside", {"kept": "safe"}), tmp_path / "inside"
    inside.mkdir()
    (inside / "old").symlink_to(outside)
    archive = tar_of(*((name.replace("OUTSIDE", str(outside)), *rest) for name, *rest in members))
    with pytest.raises(BadArchive):
        unpack(io.BytesIO(archive), inside)
    assert contents(outside) == {"kept": (b"safe", False)}
    assert (outside / "kept").stat().st_nlink == 1


def test_a_file_replaces_a_link_and_devices_are_left_out(tmp_path):
    outside = write(tmp_path / "outside", {"kept": "safe"})
    members = [("l", SYMTYPE, "../outside/kept"), ("l", b"new"), ("c", CHRTYPE, ""), ("p", FIFOTYPE, "")]
    unpack(io.BytesIO(tar_of(*members)), tmp_path / "inside")
    assert contents(tmp_path / "inside") == {"l": (b"new", False)}
    assert (outside / "kept").read_text() == "safe"


@pytest.mark.parametrize("length", [0, 100, 512, 700, 1024, 1536, 2100])
def test_a_cut_archive_is_noticed_and_leaves_no_half_file(tmp_path, length):
    write(tmp_path, {"b": "old"})
    with pytest.raises(BadArchive, match="cut short"):
        unpack(io.BytesIO(tar_of(("a", b"x" * 512), ("b", b"y" * 1000))[:length]), tmp_path)
    assert contents(tmp_path).items() <= {"a": (b"x" * 512, False), "b": (b"old", False)}.items()


def test_a_header_that_claims_gigabytes_is_refused_unread(tmp_path):
    header = tarfile.TarInfo("name")
    header.type, header.size = tarfile.GNUTYPE_LONGNAME, 2**32
    with pytest.raises(BadArchive, match="too long"):
        unpack(io.BytesIO(header.tobuf(tarfile.GNU_FORMAT)), tmp_path)


def kept(folder):
    rules = IgnoreRules(folder)
    found = walk(folder, "", lambda path, member: rules.leave_out(path, member.kind is Kind.FOLDER))
    return {member.name for _, member in found if member.kind is not Kind.FOLDER}


PATTERNS = [
    *("*", "*/", "**", "a", "a/", "/a", "/b/", "a/*", "a/**", "a/**/", "**/b", "a/**/x.o", "*/b", "b/a/"),
    *("*.o", "*.py", "x.*", "/x.o", "b/*.py", "[ab]", "?.o  ", "\\#n", "#n", "s p", "\\!e", "bad\\", "**/*"),
]


def test_the_rules_leave_out_just_what_git_does(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    folders, chance = ["", "a/", "b/", "a/b/", "b/a/", "a/b/a/"], random.Random(1)
    names = ("x.o", "y.py", "#n", "s p", "!e")
    for case in range(40):
        write(tmp_path / str(case), {folder + name: "" for folder in folders for name in names})
        for folder in folders[:4]:
            lines = (chance.choice(("", "", "!")) + each for each in chance.sample(PATTERNS, 3))
            write(tmp_path / str(case), {f"{folder}.gitignore": "\n".join(lines)})
    command = ["git", "-c", "core.excludesFile=", "ls-files", "-zo", "--exclude-standard"]
    assert kept(tmp_path) == set(subprocess.check_output(command, cwd=tmp_path, text=True).split("\0")[:-1])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_ignore_files_may_be_saved_on_windows_and_ours_overrules_gits(tmp_path, encoding):
    rules = {".gitignore": "*.bin\r\nclé\r\n.*\r\n", ".batchyardignore": "!small.bin\r\nnotes/\r\n"}
    write(tmp_path, {name: text.encode(encoding) for name, text in rules.items()})
    write(tmp_path, dict.fromkeys(("big.bin", "small.bin", "clé", "notes/a", "train.py"), ""))
    assert kept(tmp_path) == {"small.bin", "train.py"}


def test_a_subfolder_follows_its_repository_even_if_it_is_ignored_itself(tmp_path):
    write(tmp_path, {".gitignore": "build/\n*.o\n", ".git/info/exclude": ".env\n"})
    write(tmp_path, dict.fromkeys(("build/a.o", "build/a.py", "build/.env", "build/module/.git"), ""))
    assert kept(tmp_path / "build") == {"a.py"}
