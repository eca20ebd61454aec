"""Folders and archives for round trips."""

import gzip
import io
import os
import tarfile

ACCENTS = "données d'été/résumé final.txt"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def awkward(folder):
    """Has all that must survive a round trip."""
    files = {ACCENTS: "à bientôt\n", "run me.sh": "#!/bin/sh\necho ran\n", "empty file": "", "-rf": "dash"}
    write(folder, files | {f"{'long' * 40}/{'name' * 40}": "far", "two\nlines": "x", ".hidden": bytes(600)})
    (folder / "run me.sh").chmod(0o755)
    (folder / "empty dir/inner").mkdir(parents=True)
    for name, target in {"link": ACCENTS, "to dir": "./empty dir/", "data": "/mnt/no such data"}.items():
        (folder / name).symlink_to(target)
    return folder


def contents(folder):
    """Each entry with its target, or its bytes and whether it can be run."""

    def entry(path):
        if path.is_symlink():
            return os.readlink(path)  # noqa: PTH115
        return None if path.is_dir() else (path.read_bytes(), bool(path.stat().st_mode & 0o100))

    return {str(each.relative_to(folder)): entry(each) for each in folder.rglob("*")}


def tar_of(*members):
    """A member is a name and bytes, or a name, a type and a link's target."""
    with tarfile.open(fileobj=(output := io.BytesIO()), mode="w") as archive:
        for name, what, *target in members:
            info = tarfile.TarInfo(name)
            if target:
                info.type, info.linkname = what, target[0]
            else:
                info.size = len(what)
            archive.addfile(info, None if target else io.BytesIO(what))
    return output.getvalue()


def tgz_of(*members):
    return gzip.compress(tar_of(*members), 1, mtime=0)
