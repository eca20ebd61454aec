from django.contrib.auth.decorators import login_required
from django.urls import include, path, re_path
from drf_spectacular.views import SpectacularSwaggerSplitView

from batchyard.api import views
from batchyard.health import web as probes

urlpatterns = [
    path("healthz", probes.alive),
    path("readyz", probes.ready),
    path("api/v1/", include("batchyard.api.urls")),
    path("api/v1/", include("batchyard_jobflow.urls")),
    path("api/v1/docs/", login_required(SpectacularSwaggerSplitView.as_view()), name="api-docs"),
    re_path("^api/", views.no_such_route),
    path("", include("batchyard_frontend.urls")),
]
