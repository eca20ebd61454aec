"""What the SDK's resources have in common."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from batchyard_client.client import Client


class Resource:
    def __init__(self, client: "Client") -> None:
        self._client = client
        self._http = client.http
