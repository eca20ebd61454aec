"""Who has which role in which queue."""

from typing import Any

from django.contrib import messages
from django.db.models import Q
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.text import capfirst

from batchyard.core.errors import Forbidden
from batchyard.manifests.field import Field
from batchyard.queues.models import Membership
from batchyard.queues.permissions import Permissions, Role
from batchyard.teams import memberships
from batchyard_frontend.account.forms import RoleForm
from batchyard_frontend.account.frame import attempt, page_with_form, posted, show
from batchyard_frontend.pages import back, command, one_of, page_of, user_of


@page_with_form
def role_list(request: HttpRequest) -> HttpResponse:
    user = user_of(request)
    permissions = Permissions(user)
    queue, administered = request.GET.get("queue", ""), permissions.queues(Role.ADMIN)
    if request.method == "POST" and not administered:
        raise Forbidden("only a queue's admins may give roles in it")

    def grant(given: dict[str, Any]) -> Membership:
        arguments = {"queue": given["queue"], "role": given["role"], given["kind"]: given["name"]}
        return memberships.grant(user, Field(arguments))

    form = RoleForm(posted(request), administered, queue)
    if given := attempt(form, grant, lambda field: "name" if field in ("user", "group") else field):
        if warning := memberships.warning_about(user, given):
            messages.warning(request, f"{capfirst(warning)}.")
        else:
            messages.success(request, f"The {given.holder} is {given.role} in {given.queue.name}.")
        return HttpResponseRedirect(request.get_full_path())
    rows = memberships.memberships_for(user).order_by("queue__name", "id")
    visible = permissions.queues(Role.VIEWER)
    if queue:  # with the roles that it inherits
        path = permissions.policy.tree.path(queue) if queue in visible else ()
        rows = rows.filter(queue__name__in=[each.name for each in path])
    if text := request.GET.get("q", "").strip()[:150]:
        rows = rows.filter(Q(user__username__icontains=text) | Q(group__name__icontains=text))
    page = page_of(request, rows)
    shown = list(zip(page.rows, memberships.higher_roles(user, page.rows), strict=True))
    return show(request, "roles", "roles", form=form, page=page, roles=shown, queues=sorted(visible))


@command
def revoke_role(request: HttpRequest, membership_id: int) -> HttpResponse:
    user = user_of(request)
    membership = one_of(memberships.memberships_for(user), pk=membership_id)
    [other] = memberships.other_roles(user, [membership])
    memberships.revoke(user, membership, request.POST.get("seen"))
    holder, queue = membership.holder, membership.queue.name
    if other.role:
        messages.warning(request, f"The role is removed, but in {queue} the {holder} is still {other}.")
    else:
        messages.success(request, f"The {holder} is no longer {membership.role} in {queue}.")
    return back(request)
