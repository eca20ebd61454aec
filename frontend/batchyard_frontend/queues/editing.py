"""A form is saved only as it was last previewed, and only over the manifest that its author has seen."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods

from batchyard.accounts.models import User
from batchyard.core.errors import ApiError, Conflict, Forbidden, Problem, Unavailable
from batchyard.insights.preview import preview_queues
from batchyard.jobs.hooks import hooks_for
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import admit, warnings_of
from batchyard.queues.models import Queue
from batchyard.queues.permissions import Permissions, Role
from batchyard.teams.queues import apply_queues, delete_queue, editing_policy
from batchyard_frontend.pages import back, command, show_error, user_of
from batchyard_frontend.queues.bars import in_order, rounded
from batchyard_frontend.queues.form import Manifest, QueueForm, digest
from batchyard_frontend.queues.views import known_queue
from batchyard_scheduler.model.quantity import parse_amount

_get_or_post = require_http_methods(["GET", "HEAD", "POST"])

_STATES = {"open": "Open", "close": "Closed"}
_ROWS_SHOWN = 50


@_get_or_post
def new_queue(request: HttpRequest) -> HttpResponse:
    permissions = Permissions(user_of(request))
    if not permissions.queues(Role.ADMIN):
        raise Forbidden("only an admin may create queues")
    return _edit(request, QueueForm(permissions, None, request.POST or None, request.GET.get("parent", "")))


@_get_or_post
def edit_queue(request: HttpRequest, name: str) -> HttpResponse:
    permissions = Permissions(user_of(request))
    stored = _editable(permissions, name).manifest
    return _edit(
        request, QueueForm(permissions, stored, request.POST or None, permissions.policy.tree[name].parent)
    )


@command
def queue_command(request: HttpRequest, name: str) -> HttpResponse:
    user = user_of(request)
    queue = _editable(Permissions(user), name)
    verb = Field(request.POST.get("command"), ("command",)).required().choice([*_STATES, "delete"])
    if verb == "delete":
        delete_queue(user, queue)
        messages.success(request, f"Queue {name} is deleted.")
        return redirect("queues:tree")
    with editing_policy(user) as permissions:
        manifest = _editable(permissions, name).manifest  # read again, now that the lock is held
        manifest["spec"]["state"] = _STATES[verb]
        apply_queues(user, [admit(Field(manifest), ["Queue"], hooks_for(user))])
    return back(request)


def _editable(permissions: Permissions, name: str) -> Queue:
    queue = known_queue(permissions, name)
    if not permissions.may_edit_queue(name):
        raise Forbidden(f"only an admin of the queue above {name}, or a site admin, may change it")
    return queue


def _edit(request: HttpRequest, form: QueueForm) -> HttpResponse:
    user, version = user_of(request), digest(form.stored)
    context: dict[str, Any] = {"form": form, "version": request.POST.get("version", version)}
    if form.is_valid():
        manifest = form.manifest()
        try:
            if context["version"] != version:
                context |= {"is_overtaken": True, "version": version}
            elif "save" in request.POST and request.POST.get("previewed") == digest(manifest):
                for warning in _save(user, manifest, form.stored)[:10]:
                    messages.warning(request, warning.message)
                messages.success(request, f"Queue {manifest['metadata']['name']} is saved.")
                return redirect("queues:queue", manifest["metadata"]["name"])
            else:
                _check_still(manifest, form.stored)
                context |= _preview(user, manifest) | {"previewed": digest(manifest)}
        except ApiError as error:
            show_error(form, error, form.field_for)
    return render(request, "batchyard/queues/edit.html", context)


def _save(user: User, manifest: Manifest, seen: Manifest | None) -> list[Problem]:
    admitted = admit(Field(manifest), ["Queue"], hooks_for(user))
    with editing_policy(user):
        _check_still(manifest, seen)
        apply_queues(user, [admitted])
    return warnings_of([admitted])


def _check_still(manifest: Manifest, seen: Manifest | None) -> None:
    name = Field(manifest)["metadata"]["name"]
    if Queue.objects.filter(name=name.value).values_list("manifest", flat=True).first() != seen:
        raise Conflict(
            "Somebody has just changed or deleted this queue, so nothing was saved."
            if seen
            else name.problem(f"queue {name.value} exists already")
        )


def _preview(user: User, manifest: Manifest) -> dict[str, Any]:
    origin = Field(manifest)
    try:
        preview = preview_queues(user, [origin])
    except Unavailable as error:
        found: dict[str, Any] = {"unknown": str(error)}
    else:
        found = {
            "outcomes": [
                (verb, jobs[:_ROWS_SHOWN], len(jobs[_ROWS_SHOWN:]), preview["hidden"][verb])
                for verb in ("start", "evict")
                if (jobs := preview[verb]) or preview["hidden"][verb]
            ],
            "shares": _changed_shares(preview["fairShares"]),
        }
    return found | {"warnings": list(dict.fromkeys(each.message for each in origin.document.warnings))}


def _changed_shares(shares: dict[str, dict[str, dict[str, str]]]) -> list[tuple[str, ...]]:
    resources = in_order(name for share in shares.values() for side in share.values() for name in side)
    return [
        (queue, resource, *(rounded(resource, parse_amount(resource, each)) for each in (before, after)))
        for resource in resources
        for queue, share in shares.items()
        if resource != "pods"
        and (before := share["before"].get(resource, "0")) != (after := share["after"].get(resource, "0"))
    ]
