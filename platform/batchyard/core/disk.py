"""The state folder's disk: whether it is full, and the space that is set aside for freeing it.

Deleting a job is itself a write to the database. So with SQLite a reserve file holds some space, which is
given up when that write would otherwise fail.
"""

import os
from contextlib import suppress
from pathlib import Path

from django.conf import settings

# This message names no path, since anybody can ask a probe.
FULL = "the disk of the state folder is full; delete jobs or other files on it"
_RESERVE_BYTES = 8 * 2**20
_LEAST_FREE_BYTES = 512 * 1024
_FREE_OF_LOGS_BYTES = 64 * 2**20


def disk_problem() -> str:
    """The disk is full until it has room for the reserve as well."""
    if settings.DATABASE_URL and settings.BROKER_URL and settings.CLUSTER != "local":
        return ""  # nothing in the state folder is needed then
    try:
        return FULL if _space(settings.STATE)[0] < _LEAST_FREE_BYTES + _missing_reserve() else ""
    except OSError:
        return ""


def has_room_for_logs(folder: Path, size: int) -> bool:
    """Logs leave the last of a disk to the database."""
    free, total = _space(folder)
    return free - size >= min(_FREE_OF_LOGS_BYTES, total // 3)


def release_reserve_if_full(keep_half: bool = False) -> bool:
    """A start or a login frees nothing, so it leaves some of the reserve for the deletion that will."""
    if is_full := bool(disk_problem()):
        with suppress(OSError):
            os.truncate(_reserve(), _reserve().stat().st_size // 2 if keep_half else 0)
    return is_full


def restore_reserve() -> None:
    with suppress(OSError):
        if not disk_problem() and (missing := _missing_reserve()):
            with _reserve().open("ab") as file:
                file.write(os.urandom(missing))  # zeros would take no space on a disk that compresses
                file.truncate(_reserve_size())  # another process may have done the same


def _reserve() -> Path:
    return Path(settings.STATE, "reserve")


def _reserve_size() -> int:
    return 0 if settings.DATABASE_URL else min(_RESERVE_BYTES, _space(settings.STATE)[1] // 8)


def _missing_reserve() -> int:
    try:
        return max(0, _reserve_size() - _reserve().stat().st_size)
    except FileNotFoundError:
        return _reserve_size()


def _space(folder: Path) -> tuple[int, int]:
    """Free and total bytes. Without a free inode, none can be used."""
    disk = os.statvfs(folder)
    has_inodes = disk.f_favail or not disk.f_files
    free = disk.f_bfree if os.geteuid() == 0 else disk.f_bavail
    return free * disk.f_frsize if has_inodes else 0, disk.f_blocks * disk.f_frsize
