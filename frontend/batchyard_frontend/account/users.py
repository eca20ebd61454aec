"""Users, for site admins."""

from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from batchyard.accounts import tokens, users
from batchyard.core.errors import Invalid
from batchyard.manifests.field import Field
from batchyard.teams.memberships import held_by
from batchyard_frontend.account.forms import SetPasswordForm, UserForm
from batchyard_frontend.account.frame import attempt, page_with_form, posted, show
from batchyard_frontend.pages import command, one_of, page_of, user_of

_STANDINGS = {"admins": Q(is_superuser=True), "disabled": Q(is_active=False)}
_CHANGES = {
    "disable": ({"active": False}, "is disabled"),
    "enable": ({"active": True}, "is enabled"),
    "promote": ({"admin": True}, "is a site admin"),
    "demote": ({"admin": False}, "is no longer a site admin"),
}


@page_with_form
def user_list(request: HttpRequest) -> HttpResponse:
    user = user_of(request)
    rows = users.users_for(user).filter(_STANDINGS.get(request.GET.get("only", ""), Q()))
    if text := request.GET.get("q", "").strip()[:254]:
        rows = rows.filter(Q(username__icontains=text) | Q(email__icontains=text))
    form = UserForm(posted(request))
    if new := attempt(
        form, lambda given: users.create_user(user, Field(given | {"password": given["password"] or None}))
    ):
        messages.success(request, f"The user {new.username} is created.")
        return redirect("account:user", new.pk)
    return show(request, "users", "users", form=form, page=page_of(request, rows.order_by("username")))


@page_with_form
def user_page(request: HttpRequest, user_id: int) -> HttpResponse:
    user = user_of(request)
    shown = one_of(users.users_for(user), pk=user_id)
    form = SetPasswordForm(posted(request))
    if changed := attempt(
        form, lambda given: users.change_user(user, shown, Field({"password": given["password"]}))
    ):
        if changed == user:
            update_session_auth_hash(request, changed)
        messages.success(request, f"The password of {shown.username} is set.")
        return redirect("account:user", shown.pk)
    held = shown.tokens.order_by("-id")
    return show(request, "user", "users", form=form, shown=shown, roles=held_by(shown), tokens=held)


@command
def user_command(request: HttpRequest, user_id: int) -> HttpResponse:
    user = user_of(request)
    target = one_of(users.users_for(user), pk=user_id)
    name = request.POST.get("command", "")
    if name == "revoke-tokens":
        tokens.revoke_tokens_of(user, target)
        outcome = "has no tokens now"
    elif name in _CHANGES:
        change, outcome = _CHANGES[name]
        target = users.change_user(user, target, Field(change))
    else:
        raise Invalid("there is no such command")
    messages.success(request, f"{target.username} {outcome}.")
    if target == user and not target.is_superuser:
        return redirect("account:profile")
    return redirect("account:user", target.pk)
