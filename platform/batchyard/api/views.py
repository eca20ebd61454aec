from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from batchyard.api.authentication import caller
from batchyard.api.bodies import manifests_in, read_query
from batchyard.api.errors import error_body, with_warnings
from batchyard.api.idempotency import Replays, takes_key
from batchyard.api.openapi import APPLIED_KINDS, manifest_body
from batchyard.apply import apply_manifests, give_code
from batchyard.core.errors import NotFound, Problem
from batchyard.insights.preview import preview_queues
from batchyard.insights.queries import ask_for_snapshot
from batchyard.jobs.admission.files import read_code
from batchyard.leadership.lease import scheduler_status
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import Applied


class SourceQuerySerializer(serializers.Serializer[None]):
    source = serializers.CharField(  # type: ignore[assignment]
        required=False, max_length=1000, help_text="The file's name, for errors and warnings."
    )


class ApplyQuerySerializer(SourceQuerySerializer):
    dryRun = serializers.BooleanField(required=False, help_text="Check everything and store nothing.")
    prune = serializers.BooleanField(
        required=False, help_text="Also delete what matches `selector` and is not among the manifests."
    )
    selector = serializers.CharField(required=False, help_text="A label selector, such as `managed-by=git`.")
    code = serializers.CharField(required=False, help_text="The digest of the code for all that names none.")
    commit = serializers.CharField(required=False, help_text="With `code`: its git commit.")
    dirty = serializers.BooleanField(required=False, help_text="With `code`: whether it differs from that.")
    diff = serializers.BooleanField(required=False, help_text="Give each result its `before` and `after`.")


class AppliedSerializer(serializers.Serializer[None]):
    kind = serializers.CharField()
    name = serializers.CharField()
    action = serializers.ChoiceField(["created", "configured", "unchanged", "pruned"])
    id = serializers.UUIDField(allow_null=True)
    before = serializers.DictField(
        required=False, allow_null=True, help_text="With `diff`: the manifest that was changed or pruned."
    )
    after = serializers.DictField(
        required=False, allow_null=True, help_text="With `diff`: the manifest that was created or changed."
    )


class ApplyResultSerializer(serializers.Serializer[None]):
    dryRun = serializers.BooleanField()
    results = AppliedSerializer(many=True)
    warnings = serializers.ListField(child=serializers.CharField())


class ApplyView(APIView):
    @extend_schema(
        request=manifest_body(*APPLIED_KINDS, many=True),
        parameters=[ApplyQuerySerializer],
        responses=ApplyResultSerializer,
    )
    @takes_key
    def post(self, request: Request) -> Response:
        """Stores any manifests, all or nothing."""
        query = read_query(request, ApplyQuerySerializer)
        dry_run, prunes, diffs = (
            query.get(key, False) or request.query_params.get(key) == ""
            for key in ("dryRun", "prune", "diff")
        )
        selector = Field(query.get("selector"), ("selector",))
        if prunes != bool(selector):
            selector.fail("is required with prune" if prunes else "has no use without prune")
        origins = manifests_in(request, query.get("source", ""))
        if query.get("code") or query.get("commit") or query.get("dirty"):
            code = {"digest": query.get("code"), "commit": query.get("commit"), "dirty": query.get("dirty")}
            give_code(origins, read_code(Field(code, ("code",))))
        keys = ("kind", "name", "action", "id", *(("before", "after") if diffs else ()))
        replays = Replays(request, dry_run)

        def answer(applied: list[Applied], warnings: list[Problem]) -> dict[str, Any]:
            results = [{key: getattr(each, key) for key in keys} for each in applied]
            return with_warnings({"dryRun": dry_run, "results": results}, warnings)

        def apply() -> dict[str, Any]:
            """Admission can be slow, so it stays outside the transaction."""
            return answer(
                *apply_manifests(
                    caller(request),
                    origins,
                    dry_run,
                    selector or None,
                    diffs,
                    before_commit=lambda *result: replays.store(answer(*result)),
                )
            )

        return Response(replays.earlier_or(apply), headers=replays.headers)


class PreviewSerializer(serializers.Serializer[None]):
    start = serializers.ListField(
        child=serializers.DictField(), help_text="Jobs, with their new `pods`, and `afterSeconds` from now."
    )
    evict = serializers.ListField(
        child=serializers.DictField(),
        help_text="Jobs, with the `pods` that they lose, and `afterSeconds` from now.",
    )
    hidden = serializers.DictField(
        child=serializers.IntegerField(),
        help_text="How many further jobs `start` and are `evict`ed, which the caller may not view.",
    )
    fairShares = serializers.DictField(help_text="By queue, before and after.")
    warnings = serializers.ListField(child=serializers.CharField())


class PreviewView(APIView):
    @extend_schema(
        request=manifest_body("Queue", "Reservation", many=True),
        parameters=[SourceQuerySerializer],
        responses=PreviewSerializer,
    )
    def post(self, request: Request) -> Response:
        """What these queues or reservations would start and evict. It saves nothing. For their admins."""
        source = read_query(request, SourceQuerySerializer).get("source", "")
        return Response(preview_queues(caller(request), manifests_in(request, source)))


class SnapshotView(APIView):
    @extend_schema(responses=dict)
    def get(self, request: Request) -> HttpResponse:
        """What the scheduler sees and decides in one cycle, for `batchyard replay`. For site admins."""
        read_query(request)
        return HttpResponse(ask_for_snapshot(caller(request)), content_type="application/json")


class StatusSerializer(serializers.Serializer[None]):
    scheduling = serializers.BooleanField(help_text="Whether a scheduler leads and sees the whole cluster.")
    problem = serializers.CharField(help_text="Why not.")
    cluster = serializers.CharField(help_text="local or kubernetes.")
    volcano = serializers.CharField(help_text="Why Volcano's objects are not served, if they should be.")


class StatusView(APIView):
    @extend_schema(responses=StatusSerializer)
    def get(self, request: Request) -> Response:
        """Whether jobs are being scheduled."""
        read_query(request)
        return Response(scheduler_status()._asdict())


@csrf_exempt
@login_not_required
def no_such_route(request: HttpRequest) -> HttpResponse:
    hint = "" if request.path.endswith("/") else "; routes end with a slash"
    return JsonResponse(error_body(NotFound(f"there is no such route{hint}")), status=404)
