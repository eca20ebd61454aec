"""Helpers for manifests that are put together from a command line or a form."""

import re
from typing import Any


def literal(text: str) -> str:
    """Kubernetes would read `$$` and `$(NAME)`, which are a shell's to read."""
    return re.sub(r"\$(?=[$(])|(?<=\$)\$", "$$", text)


def without_blanks(value: Any) -> Any:
    if isinstance(value, list):
        return [without_blanks(each) for each in value]
    if not isinstance(value, dict):
        return value
    cleaned = {key: each if key == "plugins" else without_blanks(each) for key, each in value.items()}
    return {key: each for key, each in cleaned.items() if each not in (None, [], {})}
