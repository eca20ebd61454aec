"""The REST API, from the command line's side."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs, urlencode, urlsplit
from uuid import UUID

import urllib3

from batchyard.cli.output import warn
from batchyard.core.environment import state_folder
from batchyard.core.errors import ApiError, Invalid, NotFound, Problem, Unavailable

CLIENT_FILE = "client.json"
_PATIENCE_SECONDS = 120  # how long to keep retrying a rate-limited request
_KINDS = {"job": "jobs", "flow": "flows", "template": "templates", "cronjob": "cronjobs"}
_KINDS |= {"jobflow": "flows", "jobtemplate": "templates"}
ROUTES = {kind + ending: route for kind, route in _KINDS.items() for ending in ("", "s")}


class Client:
    def __init__(self, url: str, token: str) -> None:
        self._url = url.rstrip("/")
        self._headers = {"Authorization": f"Bearer {token}"}
        self._pool = urllib3.PoolManager(retries=False)

    @classmethod
    def from_environment(cls) -> "Client":
        url, token = (os.environ.get(f"BATCHYARD_{name}", "").strip() for name in ("URL", "TOKEN"))
        saved, path = {}, state_folder() / CLIENT_FILE
        with suppress(OSError, ValueError):
            saved = json.loads(path.read_bytes())
        url = url or saved.get("url", "")
        if not url:
            raise Unavailable(
                f"no server is known, as there is no {path}: run `batchyard up`, or set BATCHYARD_STATE to "
                "its --state folder, or set BATCHYARD_URL and BATCHYARD_TOKEN"
            )
        if not url.startswith(("http://", "https://")):
            raise Invalid("BATCHYARD_URL must start with http:// or https://")
        # The saved token is for the saved server, and goes to no other.
        token = token or (saved.get("token", "") if url.rstrip("/") == saved.get("url") else "")
        if not (token and token.isascii() and token.isprintable()):
            raise Invalid(f"set BATCHYARD_TOKEN to a token for {url}")
        return cls(url, token)

    def call(self, method: str, path: str, body: bytes | None = None, **query: Any) -> Any:
        content = b"".join(self.stream(method, path, body, **query))
        try:
            return json.loads(content) if content else None
        except ValueError:
            raise Unavailable(f"{self._url} does not answer as Batchyard does") from None

    def stream(self, method: str, path: str, body: bytes | None = None, **query: Any) -> Iterator[bytes]:
        headers = self._headers | {"Content-Type": query.pop("content_type", "application/yaml")}
        parameters = urlencode({key: value for key, value in query.items() if value is not None}, doseq=True)
        timeout = urllib3.Timeout(connect=10, read=None if query.get("follow") else 300)
        try:
            url = f"{self._url}/api/v1/{path}?{parameters}"
            response = self._request(method, url, body=body, headers=headers, timeout=timeout)
            if response.status >= 300:
                raise self._error(response.status, response.read())
            yield from iter(lambda: response.read1(64 * 1024), b"")
        except urllib3.exceptions.HTTPError as error:
            raise Unavailable(f"{self._url} cannot be reached: {error.__cause__ or error}") from None

    def each(self, path: str, **query: Any) -> Iterator[Any]:
        """Follows a list's pages, by cursor: the address that a server gives for itself may be a proxy's."""
        while True:
            page = self.call("GET", path, **query)
            yield from page["results"]
            if not page["next"]:
                return
            query["cursor"] = parse_qs(urlsplit(page["next"]).query)["cursor"][0]

    def job_id(self, name: str, namespace: str | None = None) -> str:
        return self.id_of("jobs", name, namespace)

    def id_of(self, route: str, name: str, namespace: str | None = None) -> str:
        """Resolves a name to the id of the unfinished object that has it, or else of the newest.

        Where several users have a flow or a template of the name, the caller's own comes first.
        """
        if _is_id(name):
            return name
        found = (
            self.call("GET", f"{route}/", name=name, namespace=namespace)["results"] if name.strip() else []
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
            return "jobs" if self.call("GET", "jobs/", id=name)["results"] else "flows", name
        for route in dict.fromkeys(ROUTES.values()):
            with suppress(NotFound):
                return route, self.id_of(route, name, namespace)
        raise NotFound(f"there is no job {name}")

    def warn_unless_scheduling(self) -> None:
        if problem := self.call("GET", "status/")["problem"]:
            warn(f"jobs are not being scheduled: {problem}")

    def _id_among_owners(self, route: str, name: str, found: list[Any]) -> str:
        """Users may each have one of the name. `found` has the newest first."""
        me = self.call("GET", "me/")["username"]
        if own := next((each for each in found if each["owner"] == me), None):
            return str(own["id"])
        if route == "templates":  # the oldest, which is also what the name means in this user's flows
            return str(found[-1]["id"])
        if len(found) > 1 and not found[0]["finishedAt"]:
            choices = ", ".join(f"{each['id']} ({each['owner']})" for each in found)
            raise Invalid(f"several users have an unfinished flow {name}; give one of the ids {choices}")
        return str(found[0]["id"])

    def _request(self, method: str, url: str, **options: Any) -> urllib3.BaseHTTPResponse:
        """Retries on the rate limit, which is safe for any request because a limited one has no effect."""
        waited = 0
        while True:
            response = self._pool.request(method, url, preload_content=False, **options)
            pause = response.headers.get("Retry-After", "") if response.status == 429 else ""
            if not pause.isdecimal() or (waited := waited + max(int(pause), 1)) > _PATIENCE_SECONDS:
                return response
            response.drain_conn()
            time.sleep(max(int(pause), 1))

    def _error(self, status: int, content: bytes) -> ApiError:
        kind = Unavailable if status >= 500 else ApiError
        try:
            return kind(*(Problem(**each) for each in json.loads(content)["errors"]))
        except (ValueError, KeyError, TypeError):
            return kind(f"{self._url} answered with status {status}")


def _is_id(name: str) -> bool:
    with suppress(ValueError):
        return str(UUID(name)) == name.lower()
    return False
