"""What the SDK's resources have in common."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypedDict, TypeVar
from urllib.parse import quote

from batchyard_client.errors import Invalid, NotFound, TimedOut
from batchyard_client.manifest_files import SUFFIXES, file_content
from batchyard_client.model import Model, json_name

if TYPE_CHECKING:
    from batchyard_client.client import Client

Manifest = Mapping[str, Any] | str | bytes | PathLike[str]
"""A manifest as data, as YAML or JSON text, or as the path of a file."""

_PAGE_SIZE = 500


class Owned(Model):
    """A job, flow, template or schedule. Its id is its own, and its name may be used again."""

    id: str
    name: str
    namespace: str
    queue: str
    owner: str
    warnings: list[str] = []
    """Only in the answer to a submission."""


class Run(Owned):
    """A job or a flow."""

    phase: str
    message: str
    parent: str
    labels: dict[str, str]
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def has_stopped(self) -> bool:
        """Whether it has ended, or is a job that has been suspended."""
        return self.finished_at is not None or self.phase == "Aborted"

    @property
    def succeeded(self) -> bool:
        return self.phase == "Completed"


class OwnedFilters(TypedDict, total=False):
    name: str | None
    namespace: str | None
    queue: str | None
    owner: str | None


class RunFilters(OwnedFilters, total=False):
    parent: str | None
    selector: str | None
    """Of labels, such as `team=vision,!old`."""
    since: datetime | str | None
    before: datetime | str | None


class Resizing(TypedDict, total=False):
    """New values for each pod of a job. A zero removes a limit, and an empty list the GPU models."""

    gpus: float | None
    cpu: str | float | None
    memory: str | None
    time_limit: str | float | None
    gpu_models: Sequence[str] | None
    task: str | None
    """Needed if the job's tasks differ in size."""
    container: str | None


M = TypeVar("M", bound=Model)
OwnedT = TypeVar("OwnedT", bound=Owned)
RunT = TypeVar("RunT", bound=Run)


class Resource:
    def __init__(self, client: "Client") -> None:
        self._client = client
        self._http = client.http


class Collection(Resource, Generic[M]):
    """Objects of one kind under one route."""

    route: ClassVar[str]
    model: type[M]

    def _list(self, filters: Mapping[str, Any]) -> Iterator[M]:
        return map(self.model, self._http.each(f"{self.route}/", limit=_PAGE_SIZE, **as_query(filters)))


class NamedCollection(Collection[M]):
    """Objects whose name is their key."""

    def get(self, name: str) -> M:
        return self.model(self._http.call("GET", self._path(name)))

    def _path(self, name: str) -> str:
        return f"{self.route}/{in_path(name)}/"


class OwnedCollection(Collection[OwnedT]):
    """Wherever a method takes one of these objects, it also takes an id or a name."""

    def get(self, which: OwnedT | str, namespace: str | None = None) -> OwnedT:
        """The object as it is now, with its manifest."""
        return self.model(self._http.call("GET", self._path(which, namespace)))

    def delete(self, which: OwnedT | str, namespace: str | None = None) -> None:
        self._http.call("DELETE", self._path(which, namespace))

    def id_of(self, which: OwnedT | str, namespace: str | None = None) -> str:
        if isinstance(which, str):
            return which if is_id(which) else self.find(which, namespace).id
        return which.id

    def find(self, name: str, namespace: str | None = None) -> OwnedT:
        """The unfinished object that has the name, or else the newest, as a list shows it."""
        if is_id(name):
            return self.get(name)
        kind, query = self.route[:-1], {"name": name, "namespace": namespace}
        found = self._http.call("GET", f"{self.route}/", None, **query)["results"] if name.strip() else []
        if not found:
            raise NotFound(f"there is no {kind} {name}")
        unfinished = [each for each in found if not each.get("finishedAt")]
        if len(namespaces := sorted({each["namespace"] for each in unfinished})) > 1:
            raise Invalid(
                f"there is a {kind} {name} in each of the namespaces {', '.join(namespaces)}; "
                "choose with --namespace"
            )
        return self._choose([self.model(each) for each in unfinished or found])

    def _choose(self, found: list[OwnedT]) -> OwnedT:
        """Picks among objects of one name, which come newest first."""
        return found[0]

    def _callers_own(self, found: list[OwnedT]) -> OwnedT | None:
        """If all have one owner, there is no need to ask who the caller is."""
        if len({each.owner for each in found}) == 1:
            return found[0]
        me = self._client.me().username
        return next((each for each in found if each.owner == me), None)

    def _path(self, which: OwnedT | str, namespace: str | None = None) -> str:
        return f"{self.route}/{self.id_of(which, namespace)}/"

    def _post(self, which: OwnedT | str, command: str, **arguments: Any) -> Any:
        return self._http.call("POST", f"{self._path(which)}{command}/", as_arguments(arguments))


class RunCollection(OwnedCollection[RunT]):
    def wait(
        self,
        which: RunT | str,
        timeout: float | None = None,
        on_change: Callable[[RunT], object] | None = None,
    ) -> RunT:
        """Returns the job or flow once it has stopped, whether or not it succeeded.

        `on_change` is called with it as it is at first, and whenever it is seen to have changed.
        Raises `TimedOut` after `timeout` seconds.
        """
        for run in self.states(which, timeout):
            if on_change:
                on_change(run)
        return self._final(run)

    def states(self, which: RunT | str, timeout: float | None = None) -> Iterator[RunT]:
        """The job or flow as it is now, and again after each change until it has stopped."""
        yield (seen := self._state(key := self.id_of(which)))
        if seen.has_stopped:
            return
        # A watch of progress begins with a line, so no change can fall between the two requests.
        for _ in self._client.changes.watch(id=key, progress=True, timeout=timeout):
            if (run := self._state(key)) != seen:
                yield (seen := run)
            if seen.has_stopped:
                return
        if not (run := self._state(key)).has_stopped:
            raise TimedOut(f"{self.route[:-1]} {run.name} has not ended after {timeout:g} s")
        yield run

    def _state(self, key: str) -> RunT:
        return self.get(key)

    def _final(self, run: RunT) -> RunT:
        return run


def manifest_body(manifest: Manifest | Sequence[Mapping[str, Any]]) -> Any:
    """The body that sends a manifest. One line that ends as a file's name does can only be a path."""
    if isinstance(manifest, PathLike) or (
        isinstance(manifest, str) and "\n" not in manifest and manifest.lower().endswith(SUFFIXES)
    ):
        return file_content(fspath(manifest))[0]
    if isinstance(manifest, str):
        return manifest.encode(errors="surrogateescape")
    return dict(manifest) if isinstance(manifest, Mapping) else manifest


def as_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Gives keyword arguments the API's names, and leaves out those that are None."""
    return {json_name(name): value for name, value in arguments.items() if value is not None}


def as_query(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A time with no zone is local, as it is elsewhere in Python."""
    return {
        name: value.astimezone().isoformat() if isinstance(value, datetime) else value
        for name, value in as_arguments(arguments).items()
    }


def in_path(name: str) -> str:
    """A URL drops `.` and `..`, and would then name a group where one of its members was meant."""
    if not name.strip("."):
        raise Invalid(f"{name!r} is not a name")
    return quote(name, safe="", errors="replace")


def is_id(name: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", name.lower()))
