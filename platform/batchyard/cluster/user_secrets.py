"""Users' own secrets, as Kubernetes Secrets. Their values are never in the database.

Each is stored once, in a namespace of its own. A job has a copy in its namespace while it needs one.
"""

from base64 import b64decode
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import Protocol
from uuid import UUID

from batchyard.cluster.interface import Cluster, ClusterError, Object

# No manifest may name a Secret that has this in its name. No job's name has a dot, so no plugin makes one.
RESERVED = "batchyard.secrets."
SOURCES_ANNOTATION = "batchyard.io/secrets"  # on a job's copy: the stored Secrets whose variables it gets
_QUOTE_LENGTH = 8  # of a value's characters, which a message that was cut short may still hold


class SecretStore(Protocol):
    """For a web process. Every failure is a ClusterError."""

    def write(self, secret: Object) -> None:
        """Creates the Secret, or replaces it whole."""

    def delete(self, places: Iterable[tuple[str, str]]) -> None:
        """Takes each Secret's namespace and name. One that does not exist is passed over."""


def stored_name(installation: str, owner_id: int, name: str) -> str:
    owner = blake2b(f"{installation}/{owner_id}".encode(), digest_size=10).hexdigest()
    return f"{RESERVED}{owner}.{name}"


def copy_name(job_id: UUID) -> str:
    return f"{RESERVED}{job_id}"


def missing_secret(stored: str) -> ClusterError:
    name = stored.rpartition(".")[2]
    return ClusterError(403, f"its owner's secret {name} is gone, and `batchyard secret set {name}` makes it")


async def read_stored(cluster: Cluster, namespace: str, names: Iterable[str]) -> list[Object]:
    found = []
    for name in names:
        if (secret := await cluster.find_object("Secret", namespace, name)) is None:
            raise missing_secret(name)
        found.append(secret)
    return found


def without_values(error: ClusterError, data: Mapping[str, str | None]) -> ClusterError:
    """An admission webhook may quote the Secret that it refuses, and a refusal is stored and logged."""
    encoded = [each for each in data.values() if each]
    words = (word for each in encoded for word in b64decode(each).decode(errors="ignore").split())
    if error.status and any(
        each[:_QUOTE_LENGTH] in str(error) for each in (*encoded, *words) if len(each) > 3
    ):
        return error.reworded(f"the API server answered {error.status}, in words that may quote a secret")
    return error
