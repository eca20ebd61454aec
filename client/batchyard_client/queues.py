"""Queues, priority classes and reservations. `Client.apply` creates them."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from batchyard_client.model import Model
from batchyard_client.resource import M, Manifest, NamedCollection, manifest_body


class Declared(Model):
    name: str
    managed_by: str
    """The object in Kubernetes through which it is changed; empty if none."""
    created_at: datetime
    manifest: dict[str, Any]
    warnings: list[str] = []
    """Only in the answer to a change."""


class Queue(Declared):
    spec: dict[str, Any]
    status: dict[str, Any]


class PriorityClass(Declared):
    value: int
    global_default: bool
    preemption_policy: str
    description: str


class Reservation(Declared):
    spec: dict[str, Any]
    within: str
    """The queue out of whose `deserved` it comes; empty if it is on top of all shares."""
    status: dict[str, Any]


class Preview(Model):
    start: list[dict[str, Any]]
    evict: list[dict[str, Any]]
    hidden: dict[str, int]
    fair_shares: dict[str, Any]
    warnings: list[str]


class DeclaredCollection(NamedCollection[M]):
    def list(self) -> Iterator[M]:
        return self._list({})

    def patch(self, name: str, changes: Mapping[str, Any]) -> M:
        """Changes the given fields of the manifest, and removes those given as None."""
        return self.model(self._http.call("PATCH", self._path(name), dict(changes)))

    def delete(self, name: str) -> None:
        self._http.call("DELETE", self._path(name))


class Queues(DeclaredCollection[Queue]):
    route = "queues"
    model = Queue

    def preview(self, manifests: Manifest, *, source: str | None = None) -> Preview:
        """What applying these queues or reservations would start and evict. `source` names them in errors."""
        return Preview(self._http.call("POST", "preview/", manifest_body(manifests), source=source))


class PriorityClasses(DeclaredCollection[PriorityClass]):
    route = "priorityclasses"
    model = PriorityClass


class Reservations(DeclaredCollection[Reservation]):
    route = "reservations"
    model = Reservation
