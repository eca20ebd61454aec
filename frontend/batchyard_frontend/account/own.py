"""A user's own account."""

from typing import Any

from django.contrib import messages
from django.contrib.auth import authenticate, update_session_auth_hash
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_safe

from batchyard.accounts import device_logins, tokens, users
from batchyard.accounts.models import DeviceLogin, User
from batchyard.accounts.throttling import address_of
from batchyard.core.errors import Invalid, Problem
from batchyard.jobs import user_secrets
from batchyard.manifests.field import Field
from batchyard.queues.permissions import Permissions
from batchyard.teams.memberships import held_by
from batchyard_frontend.account.forms import DeviceCodeForm, OwnPasswordForm, SecretForm, TokenForm
from batchyard_frontend.account.frame import attempt, page_with_form, posted, show
from batchyard_frontend.pages import back, command, one_of, user_of


@require_safe
def profile(request: HttpRequest) -> HttpResponse:
    user = user_of(request)
    permissions = Permissions(user)
    open_queues = [name for name in permissions.known_queues() if permissions.policy.rules(name).open_to_all]
    groups = user.groups.order_by("name")
    return show(request, "profile", "profile", roles=held_by(user), groups=groups, open_queues=open_queues)


@page_with_form
def password(request: HttpRequest) -> HttpResponse:
    user = user_of(request)

    def change(given: dict[str, Any]) -> User:
        # Authenticate through the back ends, so that wrong guesses count as failed logins.
        if authenticate(request, username=user.username, password=given["current"]) != user:
            raise Invalid(Problem("That is not your password.", field="current"))
        return users.change_own_password(user, Field(given)["password"])

    form = OwnPasswordForm(posted(request))
    if changed := attempt(form, change):
        request.user = changed
        update_session_auth_hash(request, changed)
        messages.success(request, "Your password is changed, and your other browsers are logged out.")
        return redirect("account:profile")
    return show(request, "password", "profile", form=form)


@page_with_form
def token_list(request: HttpRequest) -> HttpResponse:
    user = user_of(request)

    def create(given: dict[str, Any]) -> tokens.Issued:
        life = {"neverExpires": True} if given["days"] == "never" else {"days": int(given["days"])}
        return tokens.create_token(
            user, Field({"name": given["name"], "scope": given.get("scope") or None, **life})
        )

    form = TokenForm(posted(request), user)
    # Show the token in the response to the POST, because a redirect would mean storing it readably.
    issued = attempt(form, create)
    rows = user.tokens.order_by("-id")
    form = TokenForm(None, user) if issued else form
    return show(request, "tokens", "tokens", form=form, issued=issued, tokens=rows)


@command
def revoke_token(request: HttpRequest, token_id: int) -> HttpResponse:
    user = user_of(request)
    token = one_of(tokens.tokens_for(user), pk=token_id)
    tokens.revoke_token(user, token)
    messages.success(request, f"The token {token.name} is revoked.")
    return back(request)


@page_with_form
def device_login(request: HttpRequest) -> HttpResponse:
    """The code in the address only fills the form in. Nothing is approved without a button."""
    user, decision = user_of(request), request.POST.get("decision")
    form = DeviceCodeForm(posted(request) or (request.GET if "code" in request.GET else None))

    def look_up(given: dict[str, Any]) -> DeviceLogin:
        login = device_logins.waiting_with(user, given["code"])
        if decision:
            device_logins.decide(user, login, is_approved=decision == "approve")
        return login

    if (login := attempt(form, look_up)) and decision:
        outcome = "logged in. You can go back to the terminal" if decision == "approve" else "not logged in"
        messages.success(request, f"The command line on {login.machine} is {outcome}.")
        return redirect("account:profile")
    is_elsewhere = login and login.address != address_of(request)
    return show(request, "device", "tokens", form=form, login=login, is_elsewhere=is_elsewhere)


@page_with_form
def secret_list(request: HttpRequest) -> HttpResponse:
    user, form = user_of(request), SecretForm(posted(request))

    def save(given: dict[str, Any]) -> user_secrets.Saved:
        return user_secrets.set_secret(user, Field(given)["name"], Field(given)["variables"])

    if saved := attempt(form, save, lambda place: place.partition(".")[0]):
        messages.success(request, f"The secret {saved.secret.name} has {', '.join(saved.secret.variables)}.")
        return redirect("account:secrets")
    return show(request, "secrets", "secrets", form=form, secrets=user_secrets.secrets_of(user))


@command
def delete_secret(request: HttpRequest, name: str) -> HttpResponse:
    user = user_of(request)
    user_secrets.delete_secret(user, one_of(user_secrets.secrets_of(user), name=name))
    messages.success(request, f"The secret {name} is deleted.")
    return redirect("account:secrets")
