"""Both back ends speak Kubernetes' objects, as plain dictionaries, and its status codes."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Literal, NamedTuple, Protocol

Object = dict[str, Any]
Kind = str  # a key of `kinds.KINDS`


class PodRef(NamedTuple):
    namespace: str
    name: str


class ClusterError(Exception):
    def __init__(self, status: int, message: str, retry_after: float | None = None) -> None:
        """The status is 0 if there was no answer, and then the request may or may not have taken effect."""
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after

    @property
    def is_transient(self) -> bool:
        return self.status in (0, 401, 408, 409, 429) or self.status >= 500

    @property
    def is_invalid(self) -> bool:
        """Unlike a 403, a 404 or a policy's denial, which a freed quota or an admin can lift."""
        return self.status in (400, 413, 422) and " denied " not in str(self)


class Observer(Protocol):
    def lose_sight(self, kind: Kind, cause: str) -> None:
        """Changes may be missed from now on. A complete listing follows, when one can be had."""

    def identify(self, cluster: str) -> None:
        """Which cluster this is, where that can be told. It comes before each listing of pods."""

    def see(self, kind: Kind, item: Object, deleted: bool = False) -> None: ...

    def listed(self, kind: Kind, is_available: bool = True) -> None:
        """Everything that exists has been seen since sight was last lost, or the kind cannot be had."""


class Cluster(Protocol):
    """Used from one event loop. A call is one try: the caller decides on retries."""

    async def watch(self, observer: Observer) -> None:
        """Runs until it is cancelled."""

    async def watch_kind(self, kind: Kind, observer: Observer) -> None:
        """The same for one that is watched on demand."""

    async def create_pod(self, pod: Object) -> None: ...

    async def bind_pod(self, pod: PodRef, uid: str, node: str) -> None:
        """Gives a node to a pod that has none."""

    async def dry_run_pod(self, pod: Object) -> Object:
        """The pod as the cluster would store it."""

    async def get_pod(self, pod: PodRef) -> Object: ...

    async def delete_pod(self, pod: PodRef, uid: str) -> None:
        """With the pod's own grace period."""

    async def evict_pod(self, pod: PodRef, uid: str) -> None:
        """Like deleting, but a disruption budget may refuse it."""

    async def resource_quotas(self, namespace: str) -> list[Object]: ...

    async def release_pod(self, pod: PodRef, uid: str) -> None:
        """Takes our finalizer off."""

    def follow_log(self, pod: PodRef, container: str) -> AsyncIterator[bytes]:
        """From its start until the container ends. The first piece comes at once, and may be empty."""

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
        self, pod: PodRef, container: str, tail: int | None, follow_while: Callable[[], bool] | None = None
    ) -> Iterator[bytes]:
        """Empty for a container that has not started, and a 404 for a pod that is no more."""

    def forget(self, pod: PodRef) -> None:
        """Drops whatever outlives the pod itself."""
