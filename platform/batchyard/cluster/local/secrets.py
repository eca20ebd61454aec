"""Users' secrets on the local back end: a file for each, which only the server's user can read."""

import json
from base64 import b64decode
from collections.abc import Iterable
from pathlib import Path

from batchyard.cluster.interface import ClusterError, Object
from batchyard.cluster.user_secrets import RESERVED, missing_secret
from batchyard_client.private_files import write_private


class LocalSecrets:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def write(self, secret: Object) -> None:
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            write_private(self._folder / secret["metadata"]["name"], json.dumps(secret))
        except OSError as error:
            raise ClusterError(403, f"the state folder cannot be written: {error.strerror}") from None

    def delete(self, places: Iterable[tuple[str, str]]) -> None:
        for _, name in places:
            (self._folder / name).unlink(missing_ok=True)

    def find(self, name: str) -> Object | None:
        try:
            return dict(json.loads((self._folder / name).read_bytes()))
        except FileNotFoundError:
            return None

    def variables_for(self, container: Object) -> dict[str, str]:
        """The variables of the users' secrets that the container's `envFrom` names."""
        variables: dict[str, str] = {}
        for name in filter(None, map(user_secret_in, container.get("envFrom", ()))):
            if (secret := self.find(name)) is None:
                raise missing_secret(name)
            variables |= {key: b64decode(value).decode() for key, value in secret["data"].items()}
        return variables


def user_secret_in(source: Object) -> str:
    """The name of the user's secret that this entry of `envFrom` stands for, if it does."""
    name = (source.get("secretRef") or {}).get("name") or ""
    return name if name.startswith(RESERVED) else ""
