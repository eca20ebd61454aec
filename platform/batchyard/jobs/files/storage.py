"""Code and artifacts in the storage named `logs`. No namespace, and so no log, has a name like theirs.

A file gets a name that is never used again, and a row names it only once it is whole. So a storage need not
write atomically, and a kill leaves at most a file that nothing names.
"""

import errno
import os
from contextlib import suppress
from pathlib import Path
from typing import IO

from django.core.files import File
from django.core.files.storage import FileSystemStorage, storages

from batchyard.core.disk import has_room_for_logs

CODE_FOLDER, ARTIFACT_FOLDER = "_code", "_artifacts"


def save(name: str, file: IO[bytes]) -> None:
    storage, size = storages["logs"], file.seek(0, os.SEEK_END)
    if isinstance(storage, FileSystemStorage):
        folder = Path(storage.location)
        if not has_room_for_logs(next(each for each in (folder, *folder.parents) if each.exists()), size):
            raise OSError(errno.ENOSPC, "the disk of the storage is nearly full")
    file.seek(0)
    try:
        storage.save(name, File(file))
    except Exception:
        storage.delete(name)
        raise


def read(name: str) -> IO[bytes]:
    return storages["logs"].open(name)


def exists(name: str) -> bool:
    return storages["logs"].exists(name)


def delete(*names: str) -> None:
    for name in names:
        storages["logs"].delete(name)


def names_in(folder: str) -> list[str]:
    with suppress(FileNotFoundError):
        return [f"{folder}/{each}" for each in storages["logs"].listdir(folder)[1]]
    return []
