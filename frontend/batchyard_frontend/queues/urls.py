from django.urls import path

from batchyard_frontend.queues import editing, views

app_name = "queues"
urlpatterns = [
    path("", views.queue_tree, name="tree"),
    path("_new/", editing.new_queue, name="new"),  # no queue's name has an underscore
    path("<str:name>/", views.queue_page, name="queue"),
    path("<str:name>/edit/", editing.edit_queue, name="edit"),
    path("<str:name>/divide/", editing.divide_quota, name="divide"),
    path("<str:name>/command/", editing.queue_command, name="command"),
]
