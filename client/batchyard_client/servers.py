"""Finds the server to talk to, and keeps the servers that the user has logged in to."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from batchyard_client.errors import Invalid, NotFound, Problem, Unauthorized, Unavailable

CLIENT_FILE = "client.json"  # `batchyard up` writes it
LOCAL = "local"  # the name of that server
_SERVERS_FILE = "servers.json"


class Server(NamedTuple):
    url: str
    token: str
    name: str = ""
    queue: str = ""  # these two are the defaults of `batchyard run`
    image: str = ""


class SavedServers:
    """The user's servers, by name. `local` is one of them while `batchyard up` has left its file."""

    def __init__(self) -> None:
        self._path = state_folder() / _SERVERS_FILE
        try:
            saved = json.loads(self._path.read_bytes()) if self._path.exists() else {}
            self.by_name = {each["name"]: Server(**each) for each in saved.get("servers", ())}
            self.current: str = saved.get("current") or LOCAL
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            message = f"cannot be read ({error}); remove it, and log in again"
            raise Invalid(Problem(message, str(self._path))) from None
        defaults = self.by_name.pop(LOCAL, Server("", "", LOCAL))
        with suppress(OSError, ValueError):
            local = json.loads((state_folder() / CLIENT_FILE).read_bytes())
            self.by_name[LOCAL] = defaults._replace(url=local.get("url", ""), token=local.get("token", ""))

    def named(self, name: str) -> Server:
        if name not in self.by_name:
            raise NotFound(f"no server is named {name}; `batchyard server list` shows those that are known")
        return self.by_name[name]

    def at(self, url: str) -> Server | None:
        """Of several logins to one address, the current one comes first."""
        found = (each for each in self.by_name.values() if each.url == url)
        return min(found, key=lambda each: each.name != self.current, default=None)

    def save(self) -> None:
        from batchyard_client.private_files import write_private

        servers = (each._replace(token="") if each.name == LOCAL else each for each in self.by_name.values())
        content = {"current": self.current, "servers": [each._asdict() for each in servers]}
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(self._path, json.dumps(content, indent=2))
        except OSError as error:
            raise Invalid(Problem(f"cannot be written: {error.strerror}", str(self._path))) from None


def state_folder() -> Path:
    home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(os.environ.get("BATCHYARD_STATE") or Path(home, "batchyard")).expanduser().absolute()


def find_server(url: str | None = None, token: str | None = None) -> Server:
    """What is not given comes from the environment, the current login, or `batchyard up` on this machine."""
    url = (url or os.environ.get("BATCHYARD_URL", "").strip()).rstrip("/")
    token = token or os.environ.get("BATCHYARD_TOKEN", "").strip()
    saved, name = SavedServers(), os.environ.get("BATCHYARD_SERVER", "").strip()
    if url and not url.startswith(("http://", "https://")):
        raise Invalid("BATCHYARD_URL must start with http:// or https://")
    if url:  # a saved token is for its own server, and goes to no other
        server = saved.at(url) or Server(url, "")
    elif name or saved.current in saved.by_name:
        server = saved.named(name or saved.current)
    else:
        raise Unavailable(
            f"no server is known, as there is no {state_folder() / CLIENT_FILE}: run `batchyard login URL`, "
            "or run `batchyard up`, or set BATCHYARD_STATE to its --state folder, or set BATCHYARD_URL and "
            "BATCHYARD_TOKEN"
        )
    token = token or server.token
    if not (token and token.isascii() and token.isprintable()):
        raise Unauthorized(f"run `batchyard login {server.url}`, or set BATCHYARD_TOKEN to a token for it")
    return server._replace(token=token)
