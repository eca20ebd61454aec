"""Moves files into and out of a local pod, whose folder is on this machine and outlasts it."""

import gzip
import shutil
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO
from uuid import UUID

from django.conf import settings

from batchyard.cluster.helpers import LOCAL_MARKER, WORK
from batchyard.cluster.interface import PodRef
from batchyard.cluster.local.container import starting_folder
from batchyard.cluster.local.logs import pod_folder
from batchyard.controller.transfers.selection import MAX_LISTED, Selection
from batchyard.jobs.admission.files import artifact_name
from batchyard.jobs.files import artifacts
from batchyard_client.archives import BadArchive, Member, tar_chunks, unpack, walk


class PodFolder:
    """Each method blocks."""

    def __init__(self, pod: PodRef) -> None:
        self._folder = pod_folder(settings.STATE / "pods", pod)

    def unpack_code(self, archive: IO[bytes]) -> None:
        unpack(gzip.GzipFile(fileobj=archive), self._folder / WORK)
        (self._folder / LOCAL_MARKER).touch()

    def collect(self, job_id: UUID, pod_id: UUID, paths: Sequence[str], working_dir: str) -> bool:
        """Returns whether all was kept."""
        start = starting_folder(self._folder, working_dir)
        roots = {str(start / each).lstrip("/"): artifact_name(each) for each in paths}
        listed, unlisted = _list(list(roots))
        selection, cause = Selection(roots, listed, unlisted), ""
        with TemporaryFile() as archive:
            for member in selection.to_send:
                position = archive.tell()
                try:
                    archive.writelines(tar_chunks([(Path("/", member.name), member)]))
                except (OSError, BadArchive) as error:
                    cause = getattr(error, "strerror", "") or str(error)
                    archive.truncate(archive.seek(position))
            copy = selection.copy_from(archive, cause)
            artifacts.keep(job_id, pod_id, copy, is_final=True)
        return not copy.has_loss

    def remove_code(self) -> None:
        """Each pod has a copy of its own, so a sweep would otherwise fill the disk."""
        shutil.rmtree(self._folder / WORK, ignore_errors=True)


def _list(roots: list[str]) -> tuple[list[Member], str]:
    problems: list[str] = []

    def note(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            problems.append(f"{error.filename}: {error.strerror}")

    found = chain.from_iterable(walk(Path("/", each), each, on_error=note) for each in roots)
    listed = [member for _, member in islice(found, MAX_LISTED)]
    if next(found, None):
        problems.append("there are too many")
    return listed, f"not all files could be listed: {problems[0]}" if problems else ""
