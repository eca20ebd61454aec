from django.urls import path
from rest_framework.routers import SimpleRouter

from batchyard.reports.api import NodeViewSet, UsageView

router = SimpleRouter()
router.register("nodes", NodeViewSet)

urlpatterns = [*router.urls, path("usage/", UsageView.as_view())]
