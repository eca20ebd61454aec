"""A confirmed command acts on the state that its question described, or not at all."""

import hashlib
import json

from batchyard.core.errors import Conflict


def state_digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:20]


def check_seen(seen: str | None, now: str, subject: str) -> None:
    """Call it under the subject's lock. `seen` is None for a caller who was asked nothing."""
    if seen is not None and seen != now:
        raise Conflict(f"{subject} has changed since you were asked; nothing was done")
