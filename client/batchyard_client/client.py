"""The SDK's entry point. Each resource is imported when it is first used, so that commands start fast."""

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any
from uuid import UUID

from batchyard_client.errors import Invalid, NotFound
from batchyard_client.servers import find_server
from batchyard_client.transport import Transport

if TYPE_CHECKING:
    from batchyard_client.jobs import Jobs

_KINDS = {"job": "jobs", "flow": "flows", "template": "templates", "cronjob": "cronjobs"}
_KINDS |= {"jobflow": "flows", "jobtemplate": "templates"}
ROUTES = {kind + ending: route for kind, route in _KINDS.items() for ending in ("", "s")}


class Client:
    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        """Finds what is not given as the commands do."""
        self.server = find_server(url, token)
        self.http = Transport(self.server.url, self.server.token)

    @cached_property
    def jobs(self) -> "Jobs":
        from batchyard_client.jobs import Jobs

        return Jobs(self)

    def job_id(self, name: str, namespace: str | None = None) -> str:
        return self.id_of("jobs", name, namespace)

    def id_of(self, route: str, name: str, namespace: str | None = None) -> str:
        """Resolves a name to the id of the unfinished object that has it, or else of the newest.

        Where several users have a flow or a template of the name, the caller's own comes first.
        """
        if _is_id(name):
            return name
        found = (
            self.http.call("GET", f"{route}/", name=name, namespace=namespace)["results"]
            if name.strip()
            else []
        )
        if not found:
            raise NotFound(f"there is no {route[:-1]} {name}")
        unfinished = [each for each in found if not each.get("finishedAt")]
        if len(namespaces := sorted({each["namespace"] for each in unfinished})) > 1:
            raise Invalid(
                f"there is a {route[:-1]} {name} in each of the namespaces {', '.join(namespaces)}; "
                "choose with --namespace"
            )
        if route in ("flows", "templates") and len({each["owner"] for each in found}) > 1:
            return self._id_among_owners(route, name, unfinished or found)
        return str((unfinished or found)[0]["id"])

    def locate(self, name: str, namespace: str | None = None) -> tuple[str, str]:
        """The route and id of `KIND/NAME`. A bare name is a job's, or failing that another kind's."""
        kind, slash, rest = name.partition("/")
        if slash and kind.lower() not in ROUTES:
            raise Invalid(f"{kind} is not one of job, flow, template and cronjob")
        if slash:
            return ROUTES[kind.lower()], self.id_of(ROUTES[kind.lower()], rest, namespace)
        if _is_id(name):
            return "jobs" if self.http.call("GET", "jobs/", id=name)["results"] else "flows", name
        for route in dict.fromkeys(ROUTES.values()):
            with suppress(NotFound):
                return route, self.id_of(route, name, namespace)
        raise NotFound(f"there is no job {name}")

    def _id_among_owners(self, route: str, name: str, found: list[Any]) -> str:
        """Users may each have one of the name. `found` has the newest first."""
        me = self.http.call("GET", "me/")["username"]
        if own := next((each for each in found if each["owner"] == me), None):
            return str(own["id"])
        if route == "templates":  # the oldest, which is also what the name means in this user's flows
            return str(found[-1]["id"])
        if len(found) > 1 and not found[0]["finishedAt"]:
            choices = ", ".join(f"{each['id']} ({each['owner']})" for each in found)
            raise Invalid(f"several users have an unfinished flow {name}; give one of the ids {choices}")
        return str(found[0]["id"])


def _is_id(name: str) -> bool:
    with suppress(ValueError):
        return str(UUID(name)) == name.lower()
    return False
