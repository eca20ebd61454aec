"""Both back ends speak Kubernetes' objects, as plain dictionaries, and its status codes."""

from asyncio import Event
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import orjson

if TYPE_CHECKING:
    from batchyard.cluster.streams import PodStreams
    from batchyard.cluster.throttle import Throttle

Object = dict[str, Any]
Kind = str  # a key of `kinds.KINDS`
STRATEGIC_MERGE = "application/strategic-merge-patch+json"


class PodRef(NamedTuple):
    namespace: str
    name: str


class Cause(NamedTuple):
    """An entry in the `details.causes` of a Kubernetes Status."""

    reason: str
    field: str


class ClusterError(Exception):
    """A failed call. The message holds names that users chose, so no code may branch on it."""

    def __init__(
        self,
        status: int,
        message: str,
        retry_after: float | None = None,
        *,
        reason: str | None = None,
        causes: tuple[Cause, ...] = (),
    ) -> None:
        """The status is 0 if there was no answer, and then the request may or may not have taken effect.

        The reason is None unless the answer was a Kubernetes Status, and empty if that gave none.
        """
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after
        self.reason = reason
        self.causes = causes

    @classmethod
    def from_answer(cls, status: int, body: bytes | str, retry_after: float | None = None) -> "ClusterError":
        """The body is a Status, unless something between us and the API server has answered."""
        message, reason, causes = f"the API server answered {status}", None, []
        with suppress(orjson.JSONDecodeError, AttributeError, TypeError):
            answer = orjson.loads(body)
            message = str(answer.get("message", message)).replace("\0", "")[:2000]
            reason = answer.get("reason", "" if answer.get("kind") == "Status" else None)
            for each in (answer.get("details") or {}).get("causes") or ():
                causes.append(Cause(each.get("reason", ""), each.get("field", "")))
        return cls(status, message, retry_after, reason=reason, causes=tuple(causes))

    def reworded(self, message: str) -> "ClusterError":
        return ClusterError(self.status, message, self.retry_after, reason=self.reason, causes=self.causes)

    @property
    def is_transient(self) -> bool:
        return self.status in (0, 401, 408, 409, 429) or self.status >= 500

    @property
    def is_invalid(self) -> bool:
        """Whether the object itself is at fault. A 403, a 404 or a policy's denial may be lifted.

        A denial may have any status, but a webhook's gives no reason and a policy's names no field.
        """
        if self.status not in (400, 413, 422) or self.reason == "":
            return False
        if self.reason == "Invalid" or self.causes:
            return any(each.field for each in self.causes)
        return True


class Observer(Protocol):
    def watch_lost(self, kind: Kind, cause: str) -> None:
        """Changes may be missed from now on. A complete listing follows, when one can be had."""

    def identify(self, cluster: str) -> None:
        """Gives the cluster's id, if it can be read, before each listing of pods."""

    def see(self, kind: Kind, item: Object, deleted: bool = False) -> None: ...

    def synced(self, kind: Kind, is_available: bool = True) -> None:
        """Every object has been seen since the watch was last lost, or the kind is not available."""


class Cluster(Protocol):
    """Used from one event loop. A call is one try: the caller decides on retries."""

    throttle: "Throttle"

    @property
    def streams(self) -> "PodStreams": ...

    async def watch(self, observer: Observer) -> None:
        """Runs until it is cancelled."""

    async def watch_kind(self, kind: Kind, observer: Observer) -> None:
        """Watches one on-demand kind until it is cancelled."""

    async def create_pod(self, pod: Object) -> None: ...

    async def bind_pod(self, pod: PodRef, uid: str, node: str) -> None:
        """Gives a node to a pod that has none."""

    async def dry_run_pod(self, pod: Object) -> Object:
        """The pod as the cluster would store it."""

    async def get_pod(self, pod: PodRef) -> Object: ...

    async def delete_pod(self, pod: PodRef, uid: str, grace: int | None = None) -> None:
        """Deletes the pod, by default with its own grace period."""

    async def evict_pod(self, pod: PodRef, uid: str, grace: int | None = None) -> None:
        """Like deleting, but a disruption budget may refuse it."""

    async def resource_quotas(self, namespace: str) -> list[Object]: ...

    async def release_pod(self, pod: PodRef, uid: str) -> None:
        """Takes our finalizer off."""

    def follow_log(
        self, pod: PodRef, container: str, options: Mapping[str, str] = {}
    ) -> AsyncIterator[bytes]:
        """Streams the whole log until the container ends. The first chunk, maybe empty, comes at once.

        `options` are further parameters of Kubernetes' log route, for a back end whose logs are not exact.
        """

    async def find_object(self, kind: str, namespace: str, name: str) -> Object | None: ...

    async def write_object(self, method: Literal["POST", "PATCH"], manifest: Object) -> None: ...

    async def delete_object(self, manifest: Object, uid: str) -> None: ...

    async def request(
        self, method: str, path: str, body: Object | None = None, content_type: str = "application/json"
    ) -> Object:
        """Any other call of the Kubernetes API. The local back end answers 404."""

    async def close(self) -> None: ...


class LogSource(Protocol):
    def read(
        self, pod: PodRef, container: str, tail: int | None, options: Mapping[str, str] = {}
    ) -> Iterator[bytes]:
        """Empty for a container that has not started, and a 404 for a pod that is no more."""

    def follow(
        self, pod: PodRef, container: str, tail: int | None, ended: Event, options: Mapping[str, str] = {}
    ) -> AsyncGenerator[bytes, None]:
        """Like `read`, but goes on until the container ends. The caller sets `ended` once the pod has."""

    def forget(self, pod: PodRef) -> None:
        """Drops whatever outlives the pod itself."""
