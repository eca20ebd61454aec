from django.urls import path
from rest_framework.routers import SimpleRouter

from batchyard.accounts import api

router = SimpleRouter()
router.register("tokens", api.TokenViewSet)
router.register("users", api.UserViewSet)
router.register("groups", api.GroupViewSet)
router.register("memberships", api.MembershipViewSet)
router.register("audit", api.AuditViewSet)

urlpatterns = [*router.urls, path("me/", api.MeView.as_view())]
