"""Events pass from the I/O thread to the control thread here, so that nothing else needs a lock."""

import threading
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple
from uuid import UUID

from batchyard.cluster.interface import ClusterError, Kind, PodRef
from batchyard.jobs.state import Auxiliary

WAKE = threading.Event()  # set by the wake task, to start a cycle in this process's scheduler

Key = tuple[str, str]  # an object's namespace, which may be empty, and its name


def name_of(key: Key) -> str:
    return "/".join(filter(None, key))


class WatchLost(NamedTuple):
    """Changes to this kind may be missed until the next `Synced`."""

    kind: Kind
    cause: str


class Synced(NamedTuple):
    """Every object of this kind has been listed, or the kind is not available."""

    kind: Kind
    is_available: bool = True


class ObjectSeen(NamedTuple):
    kind: Kind
    key: Key
    value: object  # what the kind's store has read of it


class Faulty(NamedTuple):
    """An object that could not be read, or whose amounts had to be capped."""

    kind: Kind
    key: Key
    cause: str
    error: Exception | None
    instead: ObjectSeen | None  # what it counts as


class AuxiliaryDeleted(NamedTuple):
    job: UUID
    left: Auxiliary


class Identified(NamedTuple):
    cluster: str


class NotEvicted(ClusterError):
    """A failed eviction. A failed creation can be reported during an eviction, and must not cancel it."""


class CodeNotDelivered(ClusterError):
    """The pod exists, but cannot start."""


class OperationResult(NamedTuple):
    """The binder could not create or evict a pod or, with no error, found that the pod does not exist."""

    job: UUID
    pod: PodRef
    error: ClusterError | None


Event = WatchLost | Synced | Identified | ObjectSeen | Faulty | AuxiliaryDeleted | OperationResult


class EventQueue:
    def __init__(self, wake: threading.Event) -> None:
        self._wake = wake
        self._events: deque[Event] = deque()

    def post(self, event: Event, urgent: bool = True) -> None:
        self._events.append(event)
        if urgent:
            self._wake.set()

    def wake(self) -> None:
        """Starts the next cycle without waiting for the period to end."""
        self._wake.set()

    def drain(self) -> Iterator[Event]:
        for _ in range(len(self._events)):
            yield self._events.popleft()
