from django.urls import include, path

from batchyard_frontend.reports.overview import overview

urlpatterns = [
    path("", overview, name="home"),
    path("jobs/", include("batchyard_frontend.jobs.urls")),
    path("submit/", include("batchyard_frontend.submit.urls")),
    path("flows/", include("batchyard_frontend.flows.urls")),
    path("queues/", include("batchyard_frontend.queues.urls")),
    path("calendar/", include("batchyard_frontend.reservations.urls")),
    path("account/", include("batchyard_frontend.account.urls")),
    path("", include("batchyard_frontend.reports.urls")),
    path("", include("batchyard_frontend.account.login_urls")),
]
