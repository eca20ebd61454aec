"""The SDK's entry point."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING, Self

from batchyard_client.accounts import Audit, Groups, Me, Memberships, QueueRoles, Secrets, Tokens, Users
from batchyard_client.applying import Manifests
from batchyard_client.changes import Changes
from batchyard_client.errors import Invalid, NotFound
from batchyard_client.flows import Flow, Flows, Schedule, Schedules, Template, Templates
from batchyard_client.jobs import Job, Jobs
from batchyard_client.queues import PriorityClasses, Queues, Reservations
from batchyard_client.reports import Deliveries, Nodes, Status, Usage
from batchyard_client.resource import as_query
from batchyard_client.servers import find_server
from batchyard_client.transport import Transport

if TYPE_CHECKING:
    from batchyard_client.artifacts import Artifacts
    from batchyard_client.code import Code
    from batchyard_client.shell import Shell

_KINDS = {"job": "jobs", "flow": "flows", "template": "templates", "cronjob": "cronjobs"}
_KINDS |= {"jobflow": "flows", "sweep": "flows", "jobtemplate": "templates"}
ROUTES = {kind + ending: route for kind, route in _KINDS.items() for ending in ("", "s")}


class Client:
    """A connection to one server, which threads may share.

    Every command pays for what this module imports. So a resource that needs a large library imports it in
    the method that uses it, or is a `cached_property` that imports the resource.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, retry_seconds: float | None = None
    ) -> None:
        """Finds what is not given as the commands do."""
        self.server = find_server(url, token)
        self.http = Transport(self.server.url, self.server.token, retry_seconds)
        self.changes = Changes(self.http)
        self.jobs = Jobs(self)
        self.flows = Flows(self)
        self.templates = Templates(self)
        self.cronjobs = Schedules(self)
        self.manifests = Manifests(self)
        self.queues = Queues(self)
        self.reservations = Reservations(self)
        self.priority_classes = PriorityClasses(self)
        self.nodes = Nodes(self)
        self.users = Users(self)
        self.groups = Groups(self)
        self.memberships = Memberships(self)
        self.queue_roles = QueueRoles(self)
        self.tokens = Tokens(self)
        self.secrets = Secrets(self)
        self.audit = Audit(self)
        self.webhook_deliveries = Deliveries(self)

    @cached_property
    def code(self) -> "Code":
        from batchyard_client.code import Code

        return Code(self)

    @cached_property
    def artifacts(self) -> "Artifacts":
        from batchyard_client.artifacts import Artifacts

        return Artifacts(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the idle connections. The client can still be used."""
        self.http.close()

    @cached_property
    def shell(self) -> "Shell":
        from batchyard_client.shell import Shell

        return Shell(self)

    def find(self, name: str, namespace: str | None = None) -> Job | Flow | Template | Schedule:
        """Resolves `KIND/NAME`. A bare name or id is a job's, or failing that another kind's."""
        kinds = self.jobs, self.flows, self.templates, self.cronjobs
        kind, slash, rest = name.partition("/")
        if slash and kind.lower() not in ROUTES:
            raise Invalid(f"{kind} is not one of job, flow, sweep, template and cronjob")
        if slash:
            return next(each for each in kinds if each.route == ROUTES[kind.lower()]).find(rest, namespace)
        for each in kinds:
            with suppress(NotFound):
                return each.find(name, namespace)
        raise NotFound(f"there is no job {name}")

    def me(self) -> Me:
        return Me(self.http.call("GET", "me/"))

    def status(self) -> Status:
        return Status(self.http.call("GET", "status/"))

    def usage(
        self,
        since: date | str | None = None,
        until: date | str | None = None,
        *,
        queue: str | None = None,
        user: str | None = None,
        by: str | None = None,
    ) -> Usage:
        """Hours of GPU, CPU and memory, `by` `queue`, `user` or `queue,user`."""
        query = {"from": since, "to": until, "queue": queue, "user": user, "by": by}
        return Usage(self.http.call("GET", "usage/", **as_query(query)))

    def snapshot(self) -> Iterator[bytes]:
        """What the scheduler sees and decides, as the JSON that `batchyard replay` reads. For site admins."""
        return self.http.stream("GET", "snapshot/")
