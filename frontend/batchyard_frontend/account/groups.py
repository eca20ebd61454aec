"""Groups, for site admins."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from batchyard.accounts import groups
from batchyard.manifests.field import Field
from batchyard.teams.groups import delete_group, group_state
from batchyard_frontend.account.forms import GroupForm, MemberForm
from batchyard_frontend.account.frame import attempt, page_with_form, posted, show
from batchyard_frontend.pages import back, command, one_of, page_of, user_of


@page_with_form
def group_list(request: HttpRequest) -> HttpResponse:
    user = user_of(request)
    rows = groups.groups_for(user).prefetch_related("memberships__queue").order_by("name")
    if text := request.GET.get("q", "").strip()[:150]:
        rows = rows.filter(name__icontains=text)
    form = GroupForm(posted(request))
    if new := attempt(form, lambda given: groups.create_group(user, Field(given))):
        return redirect("account:group", new.pk)
    return show(request, "groups", "groups", form=form, page=page_of(request, rows))


@page_with_form
def group_page(request: HttpRequest, group_id: int) -> HttpResponse:
    user = user_of(request)
    group = one_of(groups.groups_for(user), pk=group_id)
    form = MemberForm(posted(request))
    if member := attempt(form, lambda given: groups.add_member(user, group, Field(given))):
        messages.success(request, f"{member.username} is in {group.name}.")
        return redirect("account:group", group.pk)
    page = page_of(request, group.user_set.order_by("username"))
    synced = set(group.identities.filter(user__in=page.rows).values_list("user_id", flat=True))
    roles = group.memberships.select_related("queue").order_by("queue__name")
    context = {"group": group, "page": page, "synced": synced, "roles": roles, "state": group_state(group)}
    return show(request, "group", "groups", form=form, **context)


@command
def delete(request: HttpRequest, group_id: int) -> HttpResponse:
    user = user_of(request)
    group = one_of(groups.groups_for(user), pk=group_id)
    delete_group(user, group, request.POST.get("seen"))
    messages.success(request, f"The group {group.name} is deleted.")
    return redirect("account:groups")


@command
def remove_member(request: HttpRequest, group_id: int, user_id: int) -> HttpResponse:
    user = user_of(request)
    group = one_of(groups.groups_for(user), pk=group_id)
    member = one_of(group.user_set.all(), pk=user_id)
    groups.remove_member(user, group, member)
    messages.success(request, f"{member.username} is no longer in {group.name}.")
    return back(request)
