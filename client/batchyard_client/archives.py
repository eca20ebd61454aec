"""Writes and reads tar streams, in constant memory. Whatever Batchyard unpacks goes through here.

tarfile only formats and parses headers. Its own extraction differs among Python's patch releases, has had
escapes, and takes a stream that was cut between two members for whole.
"""

import os
import secrets
import stat
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import IO, NamedTuple, Protocol, cast

from batchyard_client.errors import Invalid

CHUNK = 256 * 1024
END = bytes(2 * tarfile.BLOCKSIZE)
_HEADER_BYTES = 32 * 1024  # tarfile reads a long name into memory, whatever length it claims
_LONGEST_PATH = 4000
_LONGEST_NAME = 255


class BadArchive(Invalid):
    """The stream is cut or damaged, or a member would leave its folder."""


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Kind(StrEnum):
    FILE = "file"
    FOLDER = "folder"
    SYMLINK = "symlink"
    HARD_LINK = "hardlink"  # another name for an earlier file
    OTHER = "other"  # such as a socket or a device, which is never packed or unpacked


_TAR_TYPES = {
    Kind.FILE: tarfile.REGTYPE,
    Kind.FOLDER: tarfile.DIRTYPE,
    Kind.SYMLINK: tarfile.SYMTYPE,
    Kind.HARD_LINK: tarfile.LNKTYPE,
}
_BY_TAR_TYPE = {code: kind for kind, code in _TAR_TYPES.items()} | {tarfile.AREGTYPE: Kind.FILE}
_BY_FILE_TYPE = {stat.S_IFREG: Kind.FILE, stat.S_IFDIR: Kind.FOLDER, stat.S_IFLNK: Kind.SYMLINK}


class Member(NamedTuple):
    name: str  # relative, with `/` between its parts
    kind: Kind
    size: int = 0
    mode: int = 0o644
    mtime: int = 0  # 0 stands for the time of unpacking
    target: str = ""  # of a link

    @classmethod
    def from_stat(cls, name: str, mode: int, size: int, mtime: float, target: str = "") -> "Member":
        kind = _BY_FILE_TYPE.get(stat.S_IFMT(mode), Kind.OTHER)
        return cls(name, kind, size if kind is Kind.FILE else 0, mode & 0o777, max(0, int(mtime)), target)

    def header(self) -> bytes:
        info = tarfile.TarInfo(self.name)
        info.type, info.size, info.mode = _TAR_TYPES[self.kind], self.size, self.mode
        info.mtime, info.linkname = self.mtime, self.target
        return info.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")

    def padding(self) -> bytes:
        return bytes(-self.size % tarfile.BLOCKSIZE)


def member_at(path: Path, name: str) -> Member:
    found = path.lstat()
    target = os.readlink(path) if stat.S_ISLNK(found.st_mode) else ""  # noqa: PTH115, as Path would tidy it
    return Member.from_stat(name, found.st_mode, found.st_size, found.st_mtime, target)


def walk(
    path: Path,
    name: str,
    is_ignored: Callable[[Path, Member], bool] = lambda path, member: False,
    on_error: Callable[[OSError], object] | None = None,
) -> Iterator[tuple[Path, Member]]:
    """The file or folder and all that it holds, by name. It follows no link. The name may be empty."""
    waiting = [(path, name)]
    while waiting:
        path, name = waiting.pop()
        try:
            member = member_at(path, name)
            if member.kind is Kind.OTHER or is_ignored(path, member):
                continue
            children = list(path.iterdir()) if member.kind is Kind.FOLDER else []
        except OSError as error:
            if on_error is None:
                raise
            on_error(error)
            continue
        if name:
            yield path, member
        children.sort(key=lambda each: each.name, reverse=True)
        waiting += ((each, f"{name}/{each.name}".lstrip("/")) for each in children)


def tar_chunks(entries: Iterable[tuple[Path, Member]]) -> Iterator[bytes]:
    """An uncompressed archive of what `walk` has found."""
    for path, member in entries:
        yield member.header()
        if member.size:
            with path.open("rb") as file:
                yield from exactly(file, member.size, f"{path} shrank while it was being packed")
            yield member.padding()
    yield END


def pack(path: Path, name: str, output: IO[bytes]) -> None:
    """Writes an uncompressed archive in which the file or folder has this name."""
    for chunk in tar_chunks(walk(path, name)):
        output.write(chunk)


def exactly(stream: Readable, size: int, if_short: str = "the archive is cut short") -> Iterator[bytes]:
    while size:
        if not (chunk := _read(stream, min(size, CHUNK))):
            raise BadArchive(if_short)
        size -= len(chunk)
        yield chunk


def read_members(stream: Readable) -> Iterator[tuple[Member, Iterator[bytes]]]:
    """Each member with its content, which can be read until the next member is asked for.

    Archives that follow each other count as one. No name is absolute or has `..` in it.
    """
    zeros = 0
    while first := _read(stream, 1):
        block = first + b"".join(exactly(stream, tarfile.BLOCKSIZE - 1))
        if not any(block):
            if (zeros := zeros + len(block)) > 4 * CHUNK:
                raise BadArchive("the archive has too much padding")
            continue
        member, zeros = _parse(block, stream), 0
        content = exactly(stream, member.size)
        yield member, content
        for part in (content, exactly(stream, len(member.padding()))):
            for _ in part:
                pass
    if not zeros:
        raise BadArchive("the archive is cut short")


def unpack(stream: Readable, folder: Path) -> None:
    """Unpacks an uncompressed archive from anyone, and writes nothing outside the folder.

    A symbolic link is made as it is, wherever it points, and is never followed. A file replaces one of its
    name only once it is whole. Modes pass through the umask, and owners are not kept.
    """
    folder.mkdir(parents=True, exist_ok=True)
    real_folders = {""}  # a folder is never replaced, so each is checked once
    files = set()
    for member, content in read_members(stream):
        if member.kind is Kind.OTHER or not member.name:
            continue
        parts = member.name.split("/")
        if any(Path(each).name != each for each in parts):  # such as `C:` on Windows
            raise BadArchive(f"{member.name!r} cannot be a file's name on this system")
        for depth in range(1, len(parts) + (member.kind is Kind.FOLDER)):
            if (name := "/".join(parts[:depth])) not in real_folders:
                _make_folder(folder / name)
                real_folders.add(name)
        if member.kind is Kind.HARD_LINK and member.target not in files:
            raise BadArchive(f"{member.name!r} is a hard link to no earlier file of the archive")
        if member.kind is not Kind.FOLDER:
            _write(member, content, folder)
        if member.kind in (Kind.FILE, Kind.HARD_LINK):
            files.add(member.name)


def _make_folder(path: Path) -> None:
    if path.is_symlink():
        raise BadArchive(f"{path} is a symbolic link, and nothing is unpacked through one")
    path.mkdir(exist_ok=True)


def _write(member: Member, content: Iterator[bytes], folder: Path) -> None:
    path = folder / member.name
    partial = path.with_name(f".batchyard-{secrets.token_hex(6)}")
    try:
        if member.kind is Kind.SYMLINK:
            partial.symlink_to(member.target)
        elif member.kind is Kind.HARD_LINK:
            if (original := folder / member.target).is_symlink():  # a later member has replaced the file
                raise BadArchive(f"{member.name!r} is a hard link to a symbolic link")
            partial.hardlink_to(original)
        else:
            mode = member.mode | 0o600
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.writelines(content)
            if member.mtime:
                os.utime(partial, (member.mtime, member.mtime))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _read(stream: Readable, size: int) -> bytes:
    """The stream may be a `gzip.GzipFile`, whose faults are the archive's."""
    try:
        return stream.read(size)
    except (EOFError, zlib.error) as error:
        raise BadArchive(f"the archive is damaged: {error}") from None


class _Header:
    """One member's header blocks, as a file for tarfile."""

    def __init__(self, first: bytes, rest: Readable) -> None:
        self._first, self._rest, self._position = first, rest, 0

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _HEADER_BYTES - self._position:
            raise BadArchive("the archive has a header that is too long")
        data = b"".join(exactly(self._rest, size)) if self._position else self._first
        self._position += len(data)
        return data


def _parse(block: bytes, stream: Readable) -> Member:
    try:
        info = tarfile.TarFile(fileobj=cast(IO[bytes], _Header(block, stream)), encoding="utf-8").next()
        assert info
        mtime = int(min(max(info.mtime, 0), 2**33 - 1))
    except (tarfile.TarError, ValueError, IndexError) as error:
        raise BadArchive(f"the archive is damaged, or is no tar archive: {error}") from None
    kind, name = _BY_TAR_TYPE.get(info.type, Kind.OTHER), _inside(info.name)
    if info.issparse() or info.size < 0 or (kind is Kind.OTHER and not info.isdev()):
        raise BadArchive(f"{name!r} is stored in a form that is not supported")
    target = _inside(info.linkname) if kind is Kind.HARD_LINK else info.linkname * (kind is Kind.SYMLINK)
    if kind is Kind.SYMLINK and not (0 < len(target) <= _LONGEST_PATH and "\0" not in target):
        raise BadArchive(f"the symbolic link {name!r} has no valid target")
    return Member(name, kind, info.size if kind is Kind.FILE else 0, info.mode & 0o777, mtime, target)


def _inside(name: str) -> str:
    parts = [each for each in name.split("/") if each not in ("", ".")]
    if name.startswith("/") or ".." in parts or "\0" in name:
        raise BadArchive(f"{name[:200]!r} would be outside the archive's folder")
    if len(name) > _LONGEST_PATH or any(len(each) > _LONGEST_NAME for each in parts):
        raise BadArchive(f"the name {name[:60]!r}... is too long")
    return "/".join(parts)
