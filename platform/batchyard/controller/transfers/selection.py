"""Chooses which of a pod's files are kept, finds them in what the pod sends, and words what is missing."""

from collections.abc import Iterable, Mapping
from typing import IO

from django.conf import settings

from batchyard.jobs.files.artifacts import MAX_ENTRIES, Copy, Entry, as_text
from batchyard.jobs.lifecycle.evictions import some_of
from batchyard_client.archives import BadArchive, Kind, Member, read_members
from batchyard_client.wording import byte_size

MAX_LISTED = 5 * MAX_ENTRIES
_LONGEST_NAME = 1000
_SHOWN = 3


class Selection:
    """The smallest files are taken first, so that a checkpoint over the limit costs no other result."""

    def __init__(self, roots: Mapping[str, str], listed: Iterable[Member], unlisted: str = "") -> None:
        """`roots` has each artifact's name by its path in the pod, which is how `listed` names its files.

        `unlisted` says why the listing is not whole, if it is not.
        """
        self._roots = roots
        self._problems = [unlisted] if unlisted else []
        found = {each.name: each for each in listed if each.kind is not Kind.OTHER}
        missing = [name or "." for root, name in roots.items() if root not in found and not unlisted]
        self._unwritten = f"there was no {some_of(missing)}" if missing else ""
        if links := [roots[each] for each in roots if each in found and found[each].kind is Kind.SYMLINK]:
            self._problems.append(f"only the symbolic link {some_of(links)} was kept, not what it points to")
        members = sorted(found.values(), key=lambda each: (each.kind is Kind.FOLDER, each.size, each.name))
        self._chosen: dict[str, Member] = {}
        self.size, left_out = 0, []
        for member in members:
            has_room = (
                self.size + member.size <= settings.ARTIFACT_CAP_BYTES and len(self._chosen) < MAX_ENTRIES
            )
            if has_room and len(member.name) <= _LONGEST_NAME:
                self._chosen[member.name], self.size = member, self.size + member.size
            else:
                left_out.append(member)
        if left_out:
            self._problems.append(
                f"{self._some(left_out[::-1])} did not fit the limit of "
                f"{byte_size(settings.ARTIFACT_CAP_BYTES)} and {MAX_ENTRIES:,} files for a pod; "
                "write larger data to a volume"
            )

    @property
    def to_send(self) -> list[Member]:
        """Folders have no content, and tar would send all that they hold."""
        return [each for each in self._chosen.values() if each.kind is not Kind.FOLDER]

    @property
    def longest_archive(self) -> int:
        """Files may have grown since they were listed."""
        return int(settings.ARTIFACT_CAP_BYTES) + 4096 * len(self._chosen) + 2**20

    def copy_from(self, archive: IO[bytes], cause: str = "", note: str = "") -> Copy:
        """Takes what has arrived whole. `cause` says why anything else has not."""
        received: dict[str, Entry] = {}
        archive.seek(0)
        try:
            for member, _ in read_members(archive) if self.to_send else ():
                if member.kind is Kind.HARD_LINK and member.target in received:
                    received[member.name] = received[member.target]
                elif member.kind in (Kind.FILE, Kind.SYMLINK):
                    received[member.name] = Entry(member, archive.tell())
        except BadArchive:
            if received:  # only the next header shows that a file was whole
                received.popitem()
        received |= {name: Entry(each) for name, each in self._chosen.items() if each.kind is Kind.FOLDER}
        entries = [
            Entry(received[name].member._replace(name=kept_as), received[name].offset)
            for name in sorted(self._chosen.keys() & received.keys())
            if (kept_as := self._name_of(name))
        ]
        problems = [note, *self._problems]
        if missing := [each for each in self.to_send if each.name not in received]:
            problems.append(f"{self._some(missing)} could not be read: {cause or 'they changed meanwhile'}")
        text = as_text("; ".join(filter(None, (*problems, self._unwritten))))
        return Copy(entries, archive, text, has_loss=any(problems))

    def _name_of(self, path: str) -> str:
        root = next(each for each in self._roots if path == each or path.startswith(f"{each}/"))
        return (self._roots[root] + path.removeprefix(root)).lstrip("/")

    def _some(self, members: list[Member]) -> str:
        names = [f"{self._name_of(each.name)[:200]} ({byte_size(each.size)})" for each in members[:_SHOWN]]
        return ", ".join(names) + (f" and {len(members) - _SHOWN:,} more" if len(members) > _SHOWN else "")
