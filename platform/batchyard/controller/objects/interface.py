"""What the controller needs to know of a kind of object."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from batchyard.accounts.models import User
from batchyard.cluster.interface import Cluster, Object
from batchyard.core.errors import ApiError, Invalid
from batchyard.custom_resources.models import CustomObject
from batchyard.jobs.hooks import hooks_for
from batchyard.jobs.redaction import Reader
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import Admitted, admit


class FinalRefusal(ApiError):
    """Nothing but an edit of the object can lift it."""


class Request(NamedTuple):
    """One version of an object, to be applied as its namespace's user."""

    user: User
    manifest: Field  # its warnings go into the status
    record: CustomObject  # as the last accepted version left it
    object: Object  # as the cluster has it, with its status
    get: Callable[[str], Object]  # GETs a path. The transaction waits for it, so it is for rare cases.

    def admitted(self) -> Admitted:
        try:
            admitted = admit(self.manifest, [self.record.kind], hooks_for(self.user))
        except Invalid as error:
            raise FinalRefusal(*error.problems) from None
        metadata = admitted.manifest["metadata"]
        if (metadata["name"], metadata.get("namespace", "")) != (self.record.name, self.record.namespace):
            raise FinalRefusal(
                "an admission hook changes its name or namespace, which an object cannot follow"
            )
        return admitted


class Progress(NamedTuple):
    """Where an object's target stands. The messages name nothing that the namespace may not see."""

    phase: str
    reason: str = ""
    message: str = ""
    is_finished: bool = False
    is_suspended: bool = False
    details: Mapping[str, Any] = {}  # further fields of the status
    diagnosis: str = ""  # the id of the diagnosis that gives the reason


class Handler(ABC):
    """Makes, changes and removes the targets of one kind. Each call has a transaction of its own."""

    runs_once = False  # as a job does. Otherwise the target follows every edit, and is made again if lost.
    refresh_seconds = 0.0  # for a kind whose changes `note_changes` is not told of

    @abstractmethod
    def apply(self, request: Request) -> str:
        """Returns the target, or raises an ApiError. `request.record.applied` is None the first time."""

    def remove(self, user: User, record: CustomObject) -> None:  # noqa: B027
        """The object has been deleted. After an ApiError this is called again later."""

    def load(self, targets: Collection[str]) -> Mapping[str, Any]:
        """The rows of those targets that still exist."""
        return {}

    def progress(self, row: Any, reader: Reader) -> Progress:
        return Progress("Ready")


class Report(NamedTuple):
    """All that a status is made from."""

    object: Object
    previous: Object  # the status that the object has
    record: CustomObject
    row: Any  # from `Handler.load`. None if the object was refused, or its target has been deleted.
    progress: Progress | None  # of that row
    now: datetime


class ObjectKind(NamedTuple):
    resource: str  # GROUP/VERSION/PLURAL
    name: str  # such as Job
    handler: Handler
    # The whole status, which is written if it differs from the previous one. None writes nothing.
    status: Callable[[Report], Object | None]
    # The seconds for which to leave alone an object that has no record. The callable GETs a path.
    leave_for: Callable[[Object, Callable[[str], Object]], float] = lambda item, get: 0
    # What is admitted, given a copy of the object without its status.
    to_manifest: Callable[[Object], Object] = lambda item: item
    # When Batchyard is to delete the object itself.
    delete_at: Callable[[Report], datetime | None] = lambda report: None
    # Why the kind is not served now, if it is not. It is asked every few seconds, on the I/O thread.
    why_paused: Callable[[Cluster], Awaitable[str]] | None = None

    def path_of(self, item: Object) -> str:
        namespace, name = item["metadata"].get("namespace"), item["metadata"]["name"]
        group_version, _, plural = self.resource.rpartition("/")
        return f"/apis/{group_version}{f'/namespaces/{namespace}' if namespace else ''}/{plural}/{name}"
