"""The lines that stand in a log for what is missing from it."""

import re

from django.conf import settings

from batchyard.cluster.interface import ClusterError

# A kubelet has sent its status 200 before it reads the log, so it ends the body with its error instead.
_KUBELET_ERROR = re.compile(
    rb"(?:unable to retrieve container logs for \w+://|rpc error: code = \w+ desc = "
    rb"|failed to (?:try resolving symlinks in path|(?:open|read) log file|create fsnotify watcher"
    rb"|watch (?:directory|file)))[^\n]*\Z"
)
LOST = 410  # the status given to such an error
END_BYTES = 4096  # how much of a stream's end is enough to recognise it


def kept_start_bytes() -> int:
    """How much of a long log's start is kept, beside the cap's worth of its end."""
    return settings.LOG_CAP_BYTES // 10


def gap(text: str, after: bytes = b"") -> bytes:
    """A line of its own, behind the text `after`."""
    return (b"" if after[-1:] in (b"", b"\n") else b"\n") + f"({' '.join(text.split())})\n".encode()


def bytes_not_kept(count: int, is_start: bool, after: bytes = b"") -> bytes:
    return gap(f"{'the first ' * is_start}{count:,} bytes of this log were not kept", after)


def kubelet_error(end: bytes) -> ClusterError | None:
    """Given the end of a log stream. The error's text is its last bytes."""
    found = _KUBELET_ERROR.search(end[-END_BYTES:])
    return ClusterError(LOST, found[0].decode("latin-1")) if found else None
