from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.views import APIView

from batchyard.accounts.models import Scope
from batchyard.accounts.services import require_admin
from batchyard.api.authentication import caller, callers_scope
from batchyard.api.bodies import read_query
from batchyard.metrics.exposition import as_text


class MetricsView(APIView):
    token_scope = Scope.METRICS

    @extend_schema(responses={(200, "text/plain"): str})
    def get(self, request: Request) -> HttpResponse:
        """Prometheus metrics for the whole installation. For site admins, and tokens of the scope metrics."""
        read_query(request)
        if callers_scope(request) != Scope.METRICS:
            require_admin(caller(request), "read the metrics")
        return HttpResponse(as_text(), content_type="text/plain; version=0.0.4; charset=utf-8")
