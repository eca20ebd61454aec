from django.urls import path

from batchyard_frontend.submit import editor, views

urlpatterns = [
    path("", views.from_form, name="submit"),
    path("yaml/", editor.from_yaml, name="submit-yaml"),
    path("templates/", views.choose_template, name="submit-templates"),
    path("templates/<uuid:template_id>/", views.from_template, name="submit-template"),
]
