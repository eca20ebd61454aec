from django.contrib.auth.views import LoginView, LogoutView
from django.urls import include, path
from django.views.generic import RedirectView

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="jobs:list"), name="home"),
    path("jobs/", include("batchyard_frontend.jobs.urls")),
    path("submit/", include("batchyard_frontend.submit.urls")),
    path("flows/", include("batchyard_frontend.flows.urls")),
    path("queues/", include("batchyard_frontend.queues.urls")),
    # reports
    path("login/", LoginView.as_view(), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
]
