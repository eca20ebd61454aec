"""A user's own account."""

from typing import Any

from django.contrib import messages
from django.contrib.auth import authenticate, update_session_auth_hash
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_safe

from batchyard.accounts import tokens, users
from batchyard.accounts.models import User
from batchyard.core.errors import Invalid, Problem
from batchyard.manifests.field import Field
from batchyard.queues.permissions import Permissions
from batchyard.teams.memberships import held_by
from batchyard_frontend.account.forms import OwnPasswordForm, TokenForm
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
