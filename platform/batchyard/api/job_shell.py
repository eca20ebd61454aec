"""The WebSockets into a job's pods."""

import shlex
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from typing import Any

from django.http import HttpResponse
from drf_spectacular.utils import OpenApiResponse, extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request

from batchyard.api.authentication import caller
from batchyard.api.bodies import read_query
from batchyard.api.streams import Access, WebSocket, require_websocket
from batchyard.cluster import pod_streams
from batchyard.cluster.relay import relay
from batchyard.cluster.streams import MOST_CELLS, Process, Size
from batchyard.core.errors import Invalid
from batchyard.jobs.models import Job
from batchyard.manifests.field import INT32_MAX
from batchyard.queues.permissions import Permissions
from batchyard.shell.access import Target, check_may_enter, choose_target, record
from batchyard.shell.commands import DEFAULT_SHELL, pack_command, unpack_command
from batchyard.shell.forwarding import PodWatch

_UPGRADED = {101: OpenApiResponse(description="A WebSocket, with the messages of `v5.channel.k8s.io`.")}
_verbatim = partial(serializers.CharField, allow_blank=True, trim_whitespace=False)


class PodQuerySerializer(serializers.Serializer[None]):
    task = serializers.CharField(required=False, max_length=63, help_text="By default, the first that runs.")
    index = serializers.IntegerField(required=False, min_value=0, max_value=INT32_MAX)


class ContainerQuerySerializer(PodQuerySerializer):
    container = serializers.CharField(required=False, max_length=63, help_text="By default, the first.")


class ExecQuerySerializer(ContainerQuerySerializer):
    command = serializers.ListField(
        child=_verbatim(), required=False, help_text="Repeated for each argument. By default, a shell."
    )
    stdin = serializers.BooleanField(required=False)
    tty = serializers.BooleanField(required=False)
    columns = serializers.IntegerField(default=80, min_value=1, max_value=MOST_CELLS)
    rows = serializers.IntegerField(default=24, min_value=1, max_value=MOST_CELLS)


class CopyQuerySerializer(ContainerQuerySerializer):
    path = _verbatim(help_text="In the container, from its working folder.")
    name = _verbatim(
        required=False, help_text="Copies into the container, under this name if `path` is a folder."
    )

    def validate_name(self, name: str) -> str:
        if "/" in name or name in ("", ".."):
            raise serializers.ValidationError("must be one file's name, or `.` for a folder's contents")
        return name


class PortQuerySerializer(PodQuerySerializer):
    port = serializers.IntegerField(min_value=1, max_value=65_535)
    watch = serializers.BooleanField(
        required=False, help_text="Connects to nothing, names the pod, and fails when that stops."
    )


class ShellRoutes(viewsets.GenericViewSet[Job]):
    """A base of `JobViewSet`, which supplies the jobs."""

    @extend_schema(parameters=[ExecQuerySerializer], responses=_UPGRADED)
    @action(detail=True, filter_backends=[])
    def exec(self, request: Request, id: str) -> HttpResponse:
        """Runs a command in one of the job's containers."""
        target, query = self._enter(ExecQuerySerializer)
        command = query.get("command") or DEFAULT_SHELL
        if not command[0]:
            raise Invalid("the command's first word is empty")
        terminal = Size(query["columns"], query["rows"]) if query.get("tty") else None
        shown = shlex.join(query.get("command") or ()) or "(a shell)"
        record(caller(request), "exec", target, container=target.container, command=shown)
        return self._run(target, command, query.get("stdin", False), terminal)

    @extend_schema(parameters=[CopyQuerySerializer], responses=_UPGRADED)
    @action(detail=True, filter_backends=[])
    def cp(self, request: Request, id: str) -> HttpResponse:
        """Copies a file or a folder out of a container or into it, as a tar archive."""
        target, query = self._enter(CopyQuerySerializer)
        path, name = query["path"], query.get("name")
        details: dict[str, Any] = {"to": path or ".", "name": name} if name else {"from": path or "."}
        record(caller(request), "cp", target, container=target.container, **details)
        return self._run(target, unpack_command(path, name) if name else pack_command(path), bool(name))

    @extend_schema(parameters=[PortQuerySerializer], responses=_UPGRADED)
    @action(detail=True, filter_backends=[], url_path="port-forward")
    def port_forward(self, request: Request, id: str) -> HttpResponse:
        """Makes one TCP connection to a port of one of the job's pods."""
        target, query = self._enter(PortQuerySerializer)
        port, watches = query["port"], query.get("watch")
        record(caller(request), "port-forward", target, unless_recent=not watches, port=port)
        if watches:
            return self._relay(target, nullcontext(PodWatch(target)))
        return self._relay(target, pod_streams().port_forward(target.ref, port))

    def _enter(self, form: type[PodQuerySerializer]) -> tuple[Target, dict[str, Any]]:
        job = self.get_object()
        check_may_enter(Permissions(caller(self.request)), job)
        query = read_query(self.request, form)
        require_websocket(self.request)
        return choose_target(job, query.get("task"), query.get("index"), query.get("container")), query

    def _run(
        self, target: Target, command: list[str], stdin: bool, terminal: Size | None = None
    ) -> WebSocket:
        opening = pod_streams().exec(target.ref, target.container, command, stdin=stdin, terminal=terminal)
        return self._relay(target, opening)

    def _relay(self, target: Target, opening: AbstractAsyncContextManager[Process]) -> WebSocket:
        access = Access(self.request, partial(check_may_enter, job=target.job))
        return WebSocket(access, partial(relay, opening=opening))
