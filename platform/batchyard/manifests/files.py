import sys
from pathlib import Path

from batchyard.errors import Invalid, Problem, TooLarge
from batchyard.manifests.field import Field
from batchyard.manifests.limits import MAX_BYTES, TOO_LARGE
from batchyard.manifests.reader import read_manifests


def read_file(path: str) -> list[Field]:
    return read_manifests(*file_content(path))


def file_content(path: str) -> tuple[bytes, str]:
    """The bytes, and the name to give them in errors. `-` is standard input."""
    source = "standard input" if path == "-" else path
    try:
        if path == "-":
            content = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with Path(path).open("rb") as file:
                content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Invalid(Problem(f"cannot be read: {error.strerror}", source)) from None
    if len(content) > MAX_BYTES:
        raise TooLarge(Problem(TOO_LARGE, source))
    return content, source
