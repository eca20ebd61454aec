from django.urls import path

from batchyard_frontend.flows import cloning, job_templates, listing, one, schedules

app_name = "flows"
urlpatterns = [
    path("", listing.flow_list, name="list"),
    path("<uuid:flow_id>/", one.flow_page, name="flow"),
    path("<uuid:flow_id>/command/", one.flow_command, name="command"),
    path("<uuid:flow_id>/clone/", cloning.clone, name="clone"),
    path("templates/", listing.template_list, name="templates"),
    path("templates/<uuid:template_id>/", job_templates.template_page, name="template"),
    path("templates/<uuid:template_id>/command/", job_templates.template_command, name="template-command"),
    path("schedules/", listing.schedule_list, name="schedules"),
    path("schedules/<uuid:schedule_id>/", schedules.schedule_page, name="schedule"),
    path("schedules/<uuid:schedule_id>/command/", schedules.schedule_command, name="schedule-command"),
]
