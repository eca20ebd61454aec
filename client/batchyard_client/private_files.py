"""Files that hold tokens and other secrets."""

import os
from pathlib import Path
from tempfile import mkstemp


def write_private(path: Path, text: str, overwrite: bool = True) -> None:
    """Only its owner can read the file, and nobody sees it half written, even after a crash."""
    descriptor, draft = mkstemp(prefix=f".{path.name}.", dir=path.parent)
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        (os.replace if overwrite else os.link)(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
