import math

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.views import APIView

from batchyard.api.authentication import caller
from batchyard.api.bodies import read_query
from batchyard.api.streams import Access, Stream
from batchyard.changes.log import Cursor, newest_cursor, read_after
from batchyard.changes.watching import Wanted, Watcher
from batchyard_client.errors import Invalid, Problem
from batchyard_client.selectors import parse_selector

NDJSON = "application/x-ndjson"
_KINDS = ["Job", "JobFlow"]
_MOST_IDS = 100


class ChangeQuerySerializer(serializers.Serializer[None]):
    cursor = serializers.CharField(required=False, help_text="Go on after this line. By default, from now.")
    timeout = serializers.FloatField(
        required=False,
        min_value=0,
        help_text="End after this many seconds. With 0, it ends once it has given what has happened so far.",
    )
    kind = serializers.ChoiceField(_KINDS, required=False)
    id = serializers.ListField(
        child=serializers.UUIDField(), required=False, max_length=_MOST_IDS, help_text="May be repeated."
    )
    name = serializers.CharField(required=False)
    namespace = serializers.CharField(required=False)
    queue = serializers.CharField(required=False)
    owner = serializers.CharField(required=False)
    parent = serializers.CharField(required=False)  # type: ignore[assignment]
    selector = serializers.CharField(required=False, help_text="A label selector, such as `team=vision`.")
    progress = serializers.BooleanField(
        required=False, help_text="With `id`: also say when an object's reason or its counts change."
    )


class ChangeSerializer(serializers.Serializer[None]):
    """One line of the stream. A `bookmark` has only `cursor`, and `progress` has `id` as well."""

    type = serializers.ChoiceField(["created", "changed", "deleted", "progress", "bookmark"])
    cursor = serializers.CharField()
    at = serializers.DateTimeField(required=False)
    kind = serializers.ChoiceField(_KINDS, required=False)
    id = serializers.UUIDField(required=False)
    name = serializers.CharField(required=False)
    namespace = serializers.CharField(required=False)
    queue = serializers.CharField(required=False)
    owner = serializers.CharField(required=False)
    parent = serializers.CharField(required=False)  # type: ignore[assignment]
    labels = serializers.DictField(child=serializers.CharField(), required=False)
    phase = serializers.CharField(required=False)
    message = serializers.CharField(required=False)
    exitCode = serializers.IntegerField(required=False, allow_null=True)
    finishedAt = serializers.DateTimeField(required=False, allow_null=True)


class ChangesView(APIView):
    @extend_schema(
        operation_id="changes_watch",
        parameters=[ChangeQuerySerializer],
        responses={(200, NDJSON): ChangeSerializer},
    )
    def get(self, request: Request) -> Stream:
        """Changes to the jobs and flows that you may view, a line each. A cursor that is too old gets 410."""
        query = read_query(request, ChangeQuerySerializer)
        ids, progress = frozenset(map(str, query.pop("id", ()))), query.pop("progress", False)
        if progress and not ids:
            raise Invalid(Problem("needs `id`", field="progress"))
        try:
            labels = parse_selector(query.pop("selector")) if "selector" in query else []
        except ValueError as error:
            raise Invalid(Problem(str(error), field="selector")) from None
        if math.isnan(seconds := query.pop("timeout", math.inf)):
            raise Invalid(Problem("must be a number", field="timeout"))
        cursor = newest = newest_cursor()
        if "cursor" in request.query_params:  # an empty one is a mistake, and must not pass for none
            read_after(cursor := Cursor.parse(query.pop("cursor", "")), 0)
        watcher = Watcher(caller(request).pk, cursor, Wanted(ids, query, labels, progress))
        return Stream(Access(request), watcher.lines(newest, seconds), NDJSON)
