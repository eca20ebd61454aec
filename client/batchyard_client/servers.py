"""Finds the server to talk to, and the token for it."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from batchyard_client.errors import Invalid, Unavailable

CLIENT_FILE = "client.json"


class Server(NamedTuple):
    url: str
    token: str


def state_folder() -> Path:
    home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(os.environ.get("BATCHYARD_STATE") or Path(home, "batchyard")).expanduser().absolute()


def find_server(url: str | None = None, token: str | None = None) -> Server:
    """What is not given comes from the environment, or else from `batchyard up` on this machine."""
    url = url or os.environ.get("BATCHYARD_URL", "").strip()
    token = token or os.environ.get("BATCHYARD_TOKEN", "").strip()
    saved, path = {}, state_folder() / CLIENT_FILE
    with suppress(OSError, ValueError):
        saved = json.loads(path.read_bytes())
    url = (url or saved.get("url", "")).rstrip("/")
    if not url:
        raise Unavailable(
            f"no server is known, as there is no {path}: run `batchyard up`, or set BATCHYARD_STATE to "
            "its --state folder, or set BATCHYARD_URL and BATCHYARD_TOKEN"
        )
    if not url.startswith(("http://", "https://")):
        raise Invalid("BATCHYARD_URL must start with http:// or https://")
    # The saved token is for the saved server, and goes to no other.
    token = token or (saved.get("token", "") if url == saved.get("url") else "")
    if not (token and token.isascii() and token.isprintable()):
        raise Invalid(f"set BATCHYARD_TOKEN to a token for {url}")
    return Server(url, token)
