from django.contrib.auth.views import LogoutView
from django.urls import path

from batchyard_frontend.account import login

urlpatterns = [
    path("login/", login.Login.as_view(), name="login"),
    path("login/sso/", login.begin_sign_on, name="sign-on"),
    path("login/sso/done/", login.finish_sign_on, name="signed-on"),
    path("logout/", LogoutView.as_view(), name="logout"),
]
