from django.urls import path

from batchyard_frontend.jobs import bulk, listing, logs, one

app_name = "jobs"
urlpatterns = [
    path("", listing.job_list, name="list"),
    path("bulk/", bulk.bulk, name="bulk"),
    path("<uuid:job_id>/", one.job_page, name="job"),
    path("<uuid:job_id>/command/", one.job_command, name="command"),
    path("<uuid:job_id>/log/", logs.log_stream, name="log"),
]
