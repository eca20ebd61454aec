"""The REST form of a step's table of items."""

from typing import Any

from django.http import StreamingHttpResponse
from django.http.response import HttpResponseBase
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from batchyard.api.bodies import read_query
from batchyard.api.lists import Pages
from batchyard.manifests.field import INT32_MAX
from batchyard_jobflow.flows.table import ItemTable, seconds_between, step_with_items
from batchyard_jobflow.models import Flow, Item
from batchyard_jobflow.serializers import STEP_PHASES, ItemSerializer


class ItemQuerySerializer(serializers.Serializer[None]):
    step = serializers.CharField(required=False, help_text="Needed unless just one step fans out.")
    phase = serializers.ListField(child=serializers.ChoiceField(STEP_PHASES), required=False)
    index = serializers.ListField(
        child=serializers.IntegerField(min_value=0, max_value=INT32_MAX), required=False, max_length=500
    )
    start = serializers.IntegerField(
        min_value=0, max_value=INT32_MAX, default=0, help_text="Leave out the items with a lower index."
    )
    made = serializers.BooleanField(default=False, help_text="Leave out items that the step has not come to.")
    sort = serializers.CharField(
        default="index",
        help_text="A parameter, an output, `index`, `phase`, `seconds`, `retries`, `startedAt` or "
        "`finishedAt`, after `-` for the highest first. `parameters.NAME` and `outputs.KEY` tell two apart.",
    )
    format = serializers.ChoiceField(["json", "csv"], default="json", help_text="CSV is not paged.")
    limit = serializers.IntegerField(
        min_value=1, default=Pages.page_size, help_text="At most 1,000 are sent."
    )
    cursor = serializers.IntegerField(
        min_value=0, max_value=INT32_MAX, default=0, help_text="As the last page's `next` gives it."
    )


class ItemRowSerializer(ItemSerializer):
    parameters = serializers.DictField(help_text="Its values by name. A plain value is named `item`.")
    outputs = serializers.DictField()
    retries = serializers.IntegerField()
    startedAt = serializers.DateTimeField(allow_null=True)
    finishedAt = serializers.DateTimeField(allow_null=True)
    seconds = serializers.FloatField(allow_null=True, help_text="From its start to its end.")


class ItemPageSerializer(serializers.Serializer[Any]):
    next = serializers.URLField(allow_null=True)
    step = serializers.CharField()
    parameterNames = serializers.ListField(child=serializers.CharField(), help_text="The first 100.")
    outputNames = serializers.ListField(child=serializers.CharField(), help_text="The first 100.")
    results = ItemRowSerializer(many=True)


def list_items(request: Request, flow: Flow) -> HttpResponseBase:
    """In the order of the indexes the cursor is an index, so items that change phase shift no page."""
    query = read_query(request, ItemQuerySerializer)
    step, cursor = step_with_items(flow, query.get("step", "")), query["cursor"]
    by_index = query["sort"] == "index"
    start, offset = (max(query["start"], cursor), 0) if by_index else (query["start"], cursor)
    table = ItemTable(
        step, query.get("phase", ()), query.get("index", ()), start, query["sort"], query["made"]
    )
    if query["format"] == "csv":
        name = flow.name if flow.is_sweep else f"{flow.name}-{step.name}"
        headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
        return StreamingHttpResponse(table.as_csv(), "text/csv; charset=utf-8", headers=headers)
    size = min(query["limit"], Pages.max_page_size)
    items, address = table[offset : offset + size + 1], None
    if len(items) > size:
        following = items[size].index if by_index else offset + size
        address = replace_query_param(request.build_absolute_uri(), "cursor", following)
    names = {"parameterNames": step.parameter_names, "outputNames": step.output_names}
    rows = [_row(table, each) for each in items[:size]]
    return Response({"next": address, "step": step.name, **names, "results": rows})


def _row(table: ItemTable, item: Item) -> dict[str, Any]:
    moment = serializers.DateTimeField().to_representation
    return {
        "index": item.index,
        "phase": item.phase,
        "message": item.message,
        "value": item.value,
        "parameters": table.parameters(item),
        "outputs": item.outputs,
        "jobs": item.jobs,
        "retries": item.retries,
        "startedAt": item.started_at and moment(item.started_at),
        "finishedAt": item.finished_at and moment(item.finished_at),
        "seconds": seconds_between(item.started_at, item.finished_at),
    }
