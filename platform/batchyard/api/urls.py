"""The routes under /api/v1/. Those of flows, templates and schedules are in `batchyard_jobflow.urls`."""

from django.urls import path
from drf_spectacular.renderers import OpenApiJsonRenderer2
from drf_spectacular.views import SpectacularAPIView
from rest_framework.routers import SimpleRouter

from batchyard.api import (
    accounts,
    changes,
    code,
    jobs,
    login,
    metrics,
    queue_roles,
    queues,
    reports,
    secrets,
    use,
    views,
    webhooks,
)

router = SimpleRouter()
router.register("jobs", jobs.JobViewSet)
router.register("code", code.CodeViewSet, "code")
router.register("queues", queues.QueueViewSet)
router.register("priorityclasses", queues.PriorityClassViewSet)
router.register("reservations", queues.ReservationViewSet)
router.register("webhook-deliveries", webhooks.DeliveryViewSet)
router.register("tokens", accounts.TokenViewSet)
router.register("secrets", secrets.SecretViewSet, "secret")
router.register("users", accounts.UserViewSet)
router.register("groups", accounts.GroupViewSet)
router.register("memberships", accounts.MembershipViewSet)
router.register("queueroles", queue_roles.QueueRoleViewSet, "queuerole")
router.register("audit", accounts.AuditViewSet)
router.register("nodes", reports.NodeViewSet)

urlpatterns = [
    *router.urls,
    path("me/", accounts.MeView.as_view()),
    path("login/", login.LoginView.as_view()),
    path("login/token/", login.LoginTokenView.as_view()),
    path("logout/", login.LogoutView.as_view()),
    path("changes/", changes.ChangesView.as_view()),
    path("usage/", reports.UsageView.as_view()),
    path("top/", use.TopView.as_view()),
    path("apply/", views.ApplyView.as_view()),
    path("preview/", views.PreviewView.as_view()),
    path("snapshot/", views.SnapshotView.as_view()),
    path("metrics/", metrics.MetricsView.as_view()),
    path("status/", views.StatusView.as_view()),
    path("schema/", SpectacularAPIView.as_view(renderer_classes=[OpenApiJsonRenderer2]), name="schema"),
]
