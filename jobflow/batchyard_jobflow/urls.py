from rest_framework.routers import SimpleRouter

from batchyard_jobflow.api import FlowViewSet, ScheduleViewSet, TemplateViewSet

router = SimpleRouter()
router.register("flows", FlowViewSet)
router.register("templates", TemplateViewSet)
router.register("cronjobs", ScheduleViewSet)

urlpatterns = router.urls
