"""Code snapshots: packing a folder, sending it once, and fetching it again."""

import gzip
import hashlib
import heapq
import io
import subprocess
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from batchyard_client.archives import Kind, Member, tar_chunks, walk
from batchyard_client.downloading import Progress, unpack_answer
from batchyard_client.errors import Invalid, NotFound, TooLarge, Unavailable
from batchyard_client.model import Model
from batchyard_client.resource import Resource, in_path
from batchyard_client.servers import state_folder
from batchyard_client.wording import byte_size

ARCHIVE_TYPE = "application/gzip"
LARGEST_SHOWN = 5
_HINT = "Leave files out with .batchyardignore, and keep data in a volume"

Entries = list[tuple[Path, Member]]


class Snapshot(Model):
    digest: str
    files: int
    size: int
    """The bytes in its files."""
    archive_size: int


class Upload(Snapshot):
    name: str
    sent_at: datetime


class CodeLimits(Model):
    size: int
    files: int
    quota: int


class Code(Resource):
    def upload(self, folder: str | PathLike[str], on_progress: Progress | None = None) -> dict[str, Any]:
        """Sends the folder, unless the server has it already. Returns the `code` of a job's spec.

        `on_progress` gets "packing" or "sending", the bytes that are done, and the total.
        """
        root, limits = _root_of(folder), self.limits()
        entries = _entries(root, str(folder), limits)
        with TemporaryDirectory() as scratch:
            archive, report = Path(scratch, "code.tar.gz"), on_progress or (lambda stage, done, total: None)
            digest = _pack(entries, archive, report)
            try:
                self.get(digest)
            except NotFound:
                self._send(archive, digest, root.name, report)
        return {"digest": digest} | _git_state(root)

    def limits(self) -> CodeLimits:
        return CodeLimits(self._http.call("GET", "code/limits/"))

    def get(self, digest: str) -> Snapshot:
        return Snapshot(self._http.call("GET", f"code/{in_path(digest)}/"))

    def list(self) -> Iterator[Upload]:
        """What the caller has sent, newest first."""
        return map(Upload, self._http.each("code/"))

    def download(self, digest: str, to: str | PathLike[str], on_progress: Progress | None = None) -> None:
        """Unpacks a snapshot into a folder, whose files of the same names it replaces."""
        unpack_answer(self._http, f"code/{in_path(digest)}/archive/", Path(to), on_progress)

    def _send(self, archive: Path, digest: str, name: str, report: Progress) -> None:
        size = archive.stat().st_size
        with _ReportingFile(archive, lambda done: report("sending", done, size)) as file:
            answer = self._http.call(
                "POST",
                "code/",
                file,
                content_type=ARCHIVE_TYPE,
                name="".join(filter(str.isprintable, name))[:100] or None,
            )
        if answer["digest"] != digest:
            raise Unavailable("the code was changed on its way to the server")


def digest_of(folder: str | PathLike[str]) -> dict[str, Any]:
    """What `Code.upload` would return, without a server."""
    with TemporaryDirectory() as scratch:
        entries = _entries(root := _root_of(folder), str(folder), None)
        return {"digest": _pack(entries, Path(scratch, "code"), lambda *_: None)} | _git_state(root)


def too_much_code(what: str, amount: str, limit: int, sizes: Iterable[tuple[int, str]]) -> TooLarge:
    largest = [f"{name} ({byte_size(size)})" for size, name in heapq.nlargest(LARGEST_SHOWN, sizes) if size]
    return TooLarge(
        f"{what} holds {amount}, and the limit for code is {byte_size(limit)}. "
        f"The largest files are {', '.join(largest)}. {_HINT}"
    )


class _ReportingFile(io.FileIO):
    def __init__(self, path: Path, on_read: Callable[[int], object]) -> None:
        super().__init__(path)
        self._on_read = on_read

    def read(self, size: int | None = -1) -> bytes:
        self._on_read(self.tell())
        return super().read(-1 if size is None else size)


def _root_of(folder: str | PathLike[str]) -> Path:
    if not str(folder) or not Path(folder).expanduser().is_dir():
        raise Invalid(f"{str(folder)!r} is not a folder")
    return Path(folder).expanduser().resolve()


def _entries(root: Path, shown: str, limits: CodeLimits | None) -> Entries:
    from batchyard_client.ignoring import IgnoreRules

    rules, entries = IgnoreRules(root), []
    own = state_folder().resolve()  # it holds tokens, and may be inside the folder

    def is_ignored(path: Path, member: Member) -> bool:
        return path == own or rules.leave_out(path, member.kind is Kind.FOLDER)

    try:
        for entry in walk(root, "", is_ignored):
            entries.append(entry)
            if limits and len(entries) > limits.files:
                [(top, count)] = Counter(each.name.split("/")[0] for _, each in entries).most_common(1)
                raise TooLarge(
                    f"the folder {shown} is over the limit of {limits.files:,} files and folders for code, "
                    f"with {count:,} or more in {top}. {_HINT}"
                )
    except OSError as error:
        raise _unreadable(error) from None
    if not entries:
        raise Invalid(f"the folder {shown} is empty, or all of it is ignored")
    if limits and (size := sum(each.size for _, each in entries)) > limits.size:
        sizes = ((each.size, each.name) for _, each in entries)
        raise too_much_code(f"the folder {shown}", byte_size(size), limits.size, sizes)
    return entries


def _pack(entries: Entries, archive: Path, report: Progress) -> str:
    """Times, owners and the umask are left out, so that the same files always have the same digest."""
    total, done = sum(each.size for _, each in entries), 0
    plain = [
        (
            path,
            each._replace(mtime=0, mode=0o755 if each.kind is not Kind.FILE or each.mode & 0o100 else 0o644),
        )
        for path, each in entries
    ]
    try:
        with archive.open("w+b") as file:
            with gzip.GzipFile("", "wb", 3, file, mtime=0) as packed:
                for chunk in tar_chunks(plain):
                    done += packed.write(chunk)
                    report("packing", min(done, total), total)
            file.seek(0)
            return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
    except OSError as error:
        raise _unreadable(error) from None


def _unreadable(error: OSError) -> Invalid:
    return Invalid(f"the code cannot be packed: {error.filename or 'the temporary folder'}: {error.strerror}")


def _git_state(root: Path) -> dict[str, Any]:
    """Empty outside a repository, before its first commit, and where git is not installed."""

    def git(*arguments: str) -> bytes:
        command = ["git", "--no-optional-locks", *arguments]
        return subprocess.run(
            command, cwd=root, stdin=subprocess.DEVNULL, capture_output=True, check=True
        ).stdout

    try:
        commit, is_dirty = (
            git("rev-parse", "--verify", "HEAD").decode().strip(),
            git("status", "--porcelain", "."),
        )
    except (OSError, subprocess.CalledProcessError):
        return {}
    return {"commit": commit} | ({"dirty": True} if is_dirty else {})
