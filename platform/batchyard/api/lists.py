from typing import Any

import django_filters
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django_filters.rest_framework import DjangoFilterBackend
from drf_spectacular.utils import OpenApiParameter
from rest_framework.exceptions import NotFound
from rest_framework.pagination import CursorPagination
from rest_framework.request import Request

from batchyard.api.bodies import refuse_unknown_parameters
from batchyard.core.errors import Invalid, Problem
from batchyard.jobs.selection import submitted_before, submitted_since, with_labels


class Pages(CursorPagination):
    ordering = "-id"
    page_size = 100
    page_size_query_param = "limit"
    max_page_size = 1000

    def get_page_size(self, request: Request) -> int:
        text = request.query_params.get("limit", str(self.page_size))
        if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text)):
            raise Invalid(Problem("must be a whole number above 0", field="limit"))
        return min(int(text), self.max_page_size)

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> list[Any] | None:
        try:
            return super().paginate_queryset(queryset, request, view)
        except (ValidationError, ValueError, NotFound):
            raise Invalid(Problem("is not one that this list gave out", field="cursor")) from None


class PagesOldestFirst(Pages):
    ordering = "id"


class PagesByName(Pages):
    ordering = "name"


WITH_MANIFESTS = OpenApiParameter("manifests", bool, description="Give each entry its `manifest` too.")


class ListsManifests:
    """A list that leaves its entries' manifests out, unless they are asked for."""

    request: Any  # the view's

    @property
    def lists_manifests(self) -> bool:
        text = (
            self.request.query_params.get(WITH_MANIFESTS.name, "false").lower() if self.request else "false"
        )
        if text not in ("true", "false"):
            raise Invalid(Problem("must be true or false", field=WITH_MANIFESTS.name))
        return text == "true"


class RunFilter(django_filters.FilterSet):  # type: ignore[misc]
    """The filters that jobs and flows share."""

    selector = django_filters.CharFilter(
        method=lambda rows, _, text: with_labels(rows, text),
        help_text="Of labels, such as `team=vision,!old`.",
    )
    since = django_filters.IsoDateTimeFilter(
        method=lambda rows, _, moment: submitted_since(rows, moment), help_text="Submitted then or later."
    )
    before = django_filters.IsoDateTimeFilter(
        method=lambda rows, _, moment: submitted_before(rows, moment), help_text="Submitted earlier."
    )


class StrictFilters(DjangoFilterBackend):  # type: ignore[misc]
    def filter_queryset(self, request: Request, queryset: QuerySet[Any], view: Any) -> Any:
        filters = self.get_filterset_class(view, queryset).base_filters if not view.detail else ()
        others = ["dryRun"] if view.action.startswith("bulk") else ["cursor", "limit"]
        if view.action == "list" and isinstance(view, ListsManifests):
            others.append(WITH_MANIFESTS.name)
        refuse_unknown_parameters(request, [*others, *filters])
        return super().filter_queryset(request, queryset, view) if request.query_params else queryset
