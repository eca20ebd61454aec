from django.urls import path

from batchyard_frontend.jobs import listing, one

app_name = "jobs"
urlpatterns = [
    path("", listing.job_list, name="list"),
    path("bulk/", listing.bulk, name="bulk"),
    path("<uuid:job_id>/", one.job_page, name="job"),
    path("<uuid:job_id>/command/", one.job_command, name="command"),
]
