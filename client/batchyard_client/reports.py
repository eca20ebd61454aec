"""The installation's state: scheduling, nodes, usage and webhooks' deliveries."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from batchyard_client.model import Model
from batchyard_client.resource import Collection, NamedCollection


class Status(Model):
    scheduling: bool
    problem: str
    """Why jobs are not being scheduled; empty when they are."""
    cluster: str
    volcano: str


class Node(Model):
    name: str
    state: str
    allocatable: dict[str, str]
    used: dict[str, str]
    used_by_others: dict[str, str]
    labels: dict[str, str]
    taints: list[dict[str, str]]
    avoided: list[dict[str, str]]
    """For each user whose jobs are kept off the node: `user`, `since`, `until` and `reason`."""
    pods: list[dict[str, Any]] = []
    """Lists leave them out."""
    gpus: list[dict[str, Any]] = []
    """Each GPU with the pods on it. Lists leave them out."""


class Hours(Model):
    gpu_hours: float
    cpu_hours: float
    measured_gpu_hours: float | None
    used_gpu_hours: float | None

    @property
    def memory_gib_hours(self) -> float:
        return float(self.raw["memoryGiBHours"])


class UsageRow(Hours):
    queue: str | None
    user: str | None


class Usage(Model):
    from_: datetime
    to: datetime
    counted_until: datetime | None
    total: Hours
    lost_gpu_hours: float
    idle_gpu_hours: float
    results: list[UsageRow]


class Delivery(Model):
    id: str
    webhook: str
    event: str
    state: str
    attempts: int
    error: str
    created_at: datetime
    attempted_at: datetime | None
    next_attempt_at: datetime | None
    body: dict[str, Any]


class Nodes(NamedCollection[Node]):
    route = "nodes"
    model = Node

    def list(self, *, state: str | None = None, label: str | None = None) -> Iterator[Node]:
        return self._list({"state": state, "label": label})

    def clear(self, name: str) -> int:
        """Stops avoiding the node, and returns for how many users. For site admins."""
        return int(self._http.call("POST", f"{self._path(name)}clear/")["cleared"])


class Deliveries(Collection[Delivery]):
    """For site admins."""

    route = "webhook-deliveries"
    model = Delivery

    def list(
        self, *, webhook: str | None = None, event: str | None = None, state: str | None = None
    ) -> Iterator[Delivery]:
        return self._list({"webhook": webhook, "event": event, "state": state})

    def retry(self, webhook: str | None = None) -> int:
        """Gives the failed deliveries all their attempts again, and returns how many there were."""
        return int(self._http.call("POST", f"{self.route}/retry/", webhook=webhook)["retried"])
