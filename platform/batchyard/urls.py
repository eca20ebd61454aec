from django.contrib.auth.decorators import login_required
from django.urls import include, path, re_path
from drf_spectacular.renderers import OpenApiJsonRenderer2
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerSplitView
from rest_framework.routers import SimpleRouter

from batchyard.api import views
from batchyard.health import web as probes
from batchyard.jobs.api import JobViewSet
from batchyard.metrics.api import MetricsView
from batchyard.queues.api import PriorityClassViewSet, QueueViewSet
from batchyard.webhooks.api import DeliveryViewSet

router = SimpleRouter()
router.register("jobs", JobViewSet)
router.register("queues", QueueViewSet)
router.register("priorityclasses", PriorityClassViewSet)
router.register("webhook-deliveries", DeliveryViewSet)

api = [
    *router.urls,
    path("", include("batchyard.accounts.urls")),
    path("", include("batchyard_jobflow.urls")),
    path("", include("batchyard.reports.urls")),
    path("apply/", views.ApplyView.as_view()),
    path("preview/", views.PreviewView.as_view()),
    path("snapshot/", views.SnapshotView.as_view()),
    path("metrics/", MetricsView.as_view()),
    path("status/", views.StatusView.as_view()),
    path("schema/", SpectacularAPIView.as_view(renderer_classes=[OpenApiJsonRenderer2]), name="schema"),
]
urlpatterns = [
    path("healthz", probes.alive),
    path("readyz", probes.ready),
    path("api/v1/", include(api)),
    path("api/v1/docs/", login_required(SpectacularSwaggerSplitView.as_view()), name="api-docs"),
    re_path("^api/", views.no_such_route),
    path("", include("batchyard_frontend.urls")),
]
