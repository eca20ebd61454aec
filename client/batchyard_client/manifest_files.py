"""Finds and reads manifest files. The server parses them, so that its errors can name file and line."""

import json
import sys
from base64 import b64encode
from collections.abc import Iterator, Sequence
from pathlib import Path

from batchyard_client.errors import Invalid, Problem, TooLarge

MAX_BYTES = 4 * 1024 * 1024
FILES_TYPE = "application/vnd.batchyard.files+json"
SUFFIXES = (".yaml", ".yml", ".json")


def files_in(paths: Sequence[str], scale: int = 1, recursive: bool = False) -> list[tuple[bytes, str]]:
    """A folder stands for the YAML and JSON files in it, in name order. Hidden ones are left out."""
    names = []
    for path in paths:
        if path == "-" or not Path(path).is_dir():
            names.append(path)
        elif found := sorted(_manifest_files(Path(path), recursive)):
            names += found
        else:
            raise Invalid(Problem(f"holds no file that ends in {' or '.join(SUFFIXES)}", path))
    files, size = [], 0
    for name in names:
        files.append(file_content(name, scale))
        if (size := size + len(files[-1][0])) > MAX_BYTES * scale:
            raise too_large(", ".join(paths), scale)
    return files


def _manifest_files(folder: Path, recursive: bool) -> Iterator[str]:
    try:
        entries = [each for each in folder.iterdir() if not each.name.startswith(".")]
    except OSError as error:  # to pass over it would have its objects pruned
        raise Invalid(Problem(f"cannot be read: {error.strerror}", str(folder))) from None
    for each in entries:
        if each.is_dir():
            yield from _manifest_files(each, recursive) if recursive and not each.is_symlink() else ()
        elif each.suffix.lower() in SUFFIXES:
            yield str(each)


def write_bundle(files: Sequence[tuple[bytes, str]]) -> bytes:
    """Several files as one body, each with its own name and encoding."""
    return json.dumps(
        [{"name": name, "base64": b64encode(content).decode()} for content, name in files]
    ).encode()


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


def too_large(source: str, scale: int = 1) -> TooLarge:
    return TooLarge(
        Problem(f"is larger than the limit of {MAX_BYTES * scale // 2**20} MiB", source or "the request")
    )
