from django.urls import include, path
from django.views.generic import RedirectView

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="jobs:list"), name="home"),
    path("jobs/", include("batchyard_frontend.jobs.urls")),
    path("submit/", include("batchyard_frontend.submit.urls")),
    # flows
    # queues
    # reports
    path("account/", include("batchyard_frontend.account.urls")),
    path("", include("batchyard_frontend.account.login_urls")),
]
