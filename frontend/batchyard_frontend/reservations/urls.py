from django.urls import path

from batchyard_frontend.reservations import views

app_name = "calendar"
urlpatterns = [
    path("", views.calendar, name="calendar"),
    path("_new/", views.new_reservation, name="new"),  # no reservation's name has an underscore
    path("<str:name>/", views.reservation_page, name="reservation"),
    path("<str:name>/edit/", views.edit_reservation, name="edit"),
    path("<str:name>/delete/", views.delete, name="delete"),
]
