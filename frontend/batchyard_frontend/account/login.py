"""Logging in, by password or by single sign-on."""

from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.contrib import auth, messages
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.contrib.auth.views import LoginView
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed, HttpResponseRedirect
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.text import capfirst
from django.views.csrf import csrf_failure

from batchyard.accounts import identities, sign_on
from batchyard.accounts.throttling import remember_browser
from batchyard.config.login import Provider
from batchyard.core.errors import ApiError
from batchyard_frontend.pages import View, page_of_form

_NEXT = "after_sign_on"


class LoginRequired(LoginRequiredMiddleware):
    """After the login, a form that was not sent is shown again. Its target may take no GET."""

    def handle_no_permission(self, request: HttpRequest, view_func: Any) -> HttpResponseRedirect:
        if page := page_of_form(request):
            return _log_in_to_send(page)
        return super().handle_no_permission(request, view_func)


def refuse_stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Answers a failed CSRF check. Each login changes the token, which outdates the forms in other tabs."""
    page = page_of_form(request)
    if not page or request.path == reverse("login"):
        return csrf_failure(request, reason)
    if not request.user.is_authenticated:
        return _log_in_to_send(page)
    messages.error(request, "That form was from an earlier login, so nothing was done. Send it again.")
    return HttpResponseRedirect(page)


def _log_in_to_send(page: str) -> HttpResponseRedirect:
    return HttpResponseRedirect(reverse("login", query={"next": page, "unsent": 1}))


class Login(LoginView):
    def get_context_data(self, **more: Any) -> dict[str, Any]:
        return super().get_context_data(provider=settings.OIDC and settings.OIDC.name, **more)

    def form_valid(self, form: AuthenticationForm) -> HttpResponse:
        response = super().form_valid(form)
        remember_browser(response, form.get_user().get_username())
        return response


def locked_out(request: HttpRequest, *rest: object) -> HttpResponse:
    seconds = int(settings.AXES_COOLOFF_TIME.total_seconds())
    context = {"minutes": seconds // 60, "provider": settings.OIDC and settings.OIDC.name}
    response = render(request, "registration/locked.html", context, status=429)
    response["Retry-After"] = seconds
    return response


def _sign_on_step(step: Callable[[HttpRequest, Provider], HttpResponse]) -> View:
    @login_not_required
    def view(request: HttpRequest) -> HttpResponse:
        if settings.OIDC is None:
            return redirect("login")
        if request.method != "GET":
            return HttpResponseNotAllowed(["GET"])
        try:
            return step(request, settings.OIDC)
        except ApiError as error:
            context = {"problem": str(error), "next": request.session.get(_NEXT, "/")}
            return render(request, "registration/sign_on_failed.html", context, status=error.status)

    return view


@_sign_on_step
def begin_sign_on(request: HttpRequest, provider: Provider) -> HttpResponse:
    """Reached by a link, since the content security policy blocks a form's redirect to the provider."""
    wanted = request.GET.get("next", "")
    is_ours = url_has_allowed_host_and_scheme(wanted, {request.get_host()}, request.is_secure())
    request.session[_NEXT] = wanted if is_ours and len(wanted) < 2000 else "/"
    path = reverse("signed-on")
    address = settings.PUBLIC_URL + path if settings.PUBLIC_URL else request.build_absolute_uri(path)
    return sign_on.begin(provider, request, address)


@_sign_on_step
def finish_sign_on(request: HttpRequest, provider: Provider) -> HttpResponse:
    claims = sign_on.finish(provider, request)
    user = identities.user_with_claims(provider, claims)
    wanted = request.session.pop(_NEXT, "/")
    auth.login(request, user, "django.contrib.auth.backends.ModelBackend")
    # A timedelta sets a fixed end, which activity does not extend.
    request.session.set_expiry(identities.SESSION_LIFE)
    if sign_on.are_groups_left_out(provider, claims):
        messages.warning(
            request,
            f"{capfirst(identities.GROUPS_LEFT_OUT)}. You keep those that it last sent for "
            f"{identities.GROUPS_KEPT_DAYS} days from then, and get no new ones. Tell a site admin.",
        )
    return HttpResponseRedirect(wanted)
