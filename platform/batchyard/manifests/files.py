import sys
from pathlib import Path

from batchyard.errors import Invalid, Problem
from batchyard.manifests.field import Field
from batchyard.manifests.limits import MAX_BYTES, too_large
from batchyard.manifests.reader import read_manifests


def read_file(path: str, scale: int = 1) -> list[Field]:
    return read_manifests(*file_content(path, scale), scale)


def file_content(path: str, scale: int = 1) -> tuple[bytes, str]:
    """The bytes, and the name to give them in errors. `-` is standard input."""
    source = "standard input" if path == "-" else path
    try:
        if path == "-":
            content = sys.stdin.buffer.read(MAX_BYTES * scale + 1)
        else:
            with Path(path).open("rb") as file:
                content = file.read(MAX_BYTES * scale + 1)
    except OSError as error:
        raise Invalid(Problem(f"cannot be read: {error.strerror}", source)) from None
    if len(content) > MAX_BYTES * scale:
        raise too_large(source, scale)
    return content, source
