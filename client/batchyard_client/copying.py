"""This machine's side of a copy to or from a container. A file gets its name only once all have arrived."""

import io
import os
from collections.abc import Callable, Iterator
from itertools import chain, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

from batchyard_client.archives import CHUNK, BadArchive, Kind, Member, tar_chunks, unpack, walk
from batchyard_client.errors import ApiError, Invalid
from batchyard_client.remote_process import RemoteProcess

Progress = Callable[[int], object]  # gets the size of each piece that has been copied
_MESSAGE_BYTES = 2000


def name_of(path: str) -> str:
    """The copy's name in a folder. As with `cp -r`, a path that ends in `.` gives its contents."""
    name = path.rstrip("/").rpartition("/")[2]
    return "." if name in ("", "..", "~") else name


def send(process: RemoteProcess, source: Path, on_progress: Progress) -> None:
    """The command prints something only once it has failed, and then reads until its input ends."""
    has_failed = Event()
    process.feed(takewhile(lambda _: not has_failed.is_set(), _archive(source, on_progress)))
    _Output(process, lambda _: has_failed.set()).finish()


def receive(process: RemoteProcess, name: str, destination: str, on_progress: Progress) -> None:
    if destination.endswith(("/", os.sep)):
        Path(destination).mkdir(parents=True, exist_ok=True)
    target = Path(destination).resolve() / name if Path(destination).is_dir() else Path(destination)
    folder = target if _is_folder(target) else target.parent
    if not folder.is_dir():
        raise Invalid(f"there is no folder {folder}")
    with TemporaryDirectory(prefix=".batchyard-", dir=folder) as stage:
        output = _Output(process, on_progress)
        try:
            unpack(output, Path(stage))
        except BadArchive:
            if process.exit_code is not None:  # the command may have said why its archive is short
                output.finish()
            raise
        output.finish()
        items = list(Path(stage).iterdir())
        if len(items) != 1 or items[0].is_symlink():  # the next copy to this name would follow a link
            raise BadArchive("the container did not send one file or folder")
        for item, place in list(_moves(items[0], target)):
            item.replace(place)


def _archive(source: Path, on_progress: Progress) -> Iterator[bytes]:
    """Has the members that the server's command expects. A folder must be writable to be moved there."""
    entries = (
        (path, member._replace(mode=member.mode | 0o700) if member.kind is Kind.FOLDER else member)
        for path, member in walk(source, "item")
    )
    batch = bytearray()
    for chunk in tar_chunks(chain(entries, [(source, Member("complete", Kind.FILE))])):
        batch += chunk
        if len(batch) >= CHUNK:
            yield bytes(batch)
            on_progress(len(batch))
            batch.clear()
    yield bytes(batch)


def _moves(item: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    """The renames that merge the item into what is there. No link is followed."""
    if _is_folder(item) and os.path.lexists(target):
        if not _is_folder(target):
            raise Invalid(f"{target} is not a folder, so a folder cannot replace it")
        for each in item.iterdir():
            yield from _moves(each, target / each.name)
    elif _is_folder(target):
        raise Invalid(f"{target} is a folder, so a file cannot replace it")
    elif target.exists() and not (target.is_file() or target.is_dir()):
        raise Invalid(f"{target} is a device or a pipe, and cannot be replaced")
    else:
        yield item, target


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


class _Output:
    """A command's standard output as a file. The start of its standard error is kept for a failure."""

    def __init__(self, process: RemoteProcess, on_progress: Progress) -> None:
        self._process, self._pieces, self._on_progress = process, iter(process), on_progress
        self._unread, self._errors = io.BytesIO(), b""

    def read(self, size: int, /) -> bytes:
        while not (data := self._unread.read(size)) and (piece := next(self._pieces, None)):
            if piece.is_stderr:
                self._errors = (self._errors + piece.data)[:_MESSAGE_BYTES]
            else:
                self._unread = io.BytesIO(piece.data)
                self._on_progress(len(piece.data))
        return data

    def finish(self) -> None:
        while self.read(CHUNK):
            pass
        if code := self._process.exit_code:
            cause = self._errors.decode(errors="replace").strip() or f"tar exited with code {code}"
            raise ApiError(f"the copy failed in the container: {cause}")
