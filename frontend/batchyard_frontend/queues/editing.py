"""The pages and commands that change queues."""

from functools import partial

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.views.decorators.http import require_http_methods

from batchyard.core.errors import Forbidden, Invalid
from batchyard.custom_resources.managed import managed_by, object_of, objects_of
from batchyard.manifests.field import Field
from batchyard.queues.models import Queue
from batchyard.queues.permissions import Permissions, Role
from batchyard.teams.queues import delete_queue, set_queue_state
from batchyard_frontend.pages import back, command, user_of
from batchyard_frontend.queues.bars import rounded
from batchyard_frontend.queues.base_form import Stored
from batchyard_frontend.queues.division_form import DivisionForm
from batchyard_frontend.queues.form import QueueForm, resources_for
from batchyard_frontend.queues.previewing import preview_or_save, read_stored
from batchyard_frontend.queues.views import known_queue
from batchyard_scheduler.model.gpu_models import names_model

_get_or_post = require_http_methods(["GET", "HEAD", "POST"])

_STATES = {"open": "Open", "close": "Closed"}
_MOST_DIVIDED = 300  # Django takes 1,000 fields in a request


@_get_or_post
def new_queue(request: HttpRequest) -> HttpResponse:
    permissions = Permissions(user_of(request))
    if not permissions.queues(Role.ADMIN):
        raise Forbidden("only an admin may create queues")

    def form_for(stored: Stored, data: QueryDict | None) -> QueueForm:
        return QueueForm(permissions, None, data, request.GET.get("parent", ""))

    return preview_or_save(request, form_for, {}, "edit")


@_get_or_post
def edit_queue(request: HttpRequest, name: str) -> HttpResponse:
    permissions = Permissions(user_of(request))

    def form_for(stored: Stored, data: QueryDict | None) -> QueueForm:
        return QueueForm(permissions, stored[name], data)

    return preview_or_save(
        request, form_for, {name: _editable(permissions, name).manifest}, "edit", name=name
    )


@_get_or_post
def divide_quota(request: HttpRequest, name: str) -> HttpResponse:
    permissions = Permissions(user_of(request))
    queue, tree = known_queue(permissions, name), permissions.policy.tree
    permissions.require_admin_of(name, "divide its quota")
    children = [each.name for each in tree.children.get(name, ())]
    if not children:
        raise Invalid(f"queue {name} has no queues below it")
    if len(children) > _MOST_DIVIDED:
        raise Invalid(f"this page takes at most {_MOST_DIVIDED} queues; change these with batchyard apply")
    stored = read_stored(children)
    managed = [name for name, each in objects_of("Queue", children).items() if not each.is_deleted]
    resources = resources_for(queue.manifest, *stored.values())
    resource = asked if (asked := request.GET.get("resource", "")) in resources else resources[0]
    quotas = tree.by_model if names_model(resource) else tree
    own = {
        "guarantee": quotas.guarantee[name],
        "deserved": quotas.deserved[name],
        "capability": quotas[name].capability,
    }
    return preview_or_save(
        request,
        partial(DivisionForm, resource, managed),
        stored,
        "divide",
        name=name,
        resources=resources,
        resource=resource,
        managed=sorted(managed),
        own={key: rounded(resource, each[resource]) for key, each in own.items() if resource in each},
    )


@command
def queue_command(request: HttpRequest, name: str) -> HttpResponse:
    user, seen = user_of(request), request.POST.get("seen")
    queue = _editable(Permissions(user), name)
    verb = Field(request.POST.get("command"), ("command",)).required().choice([*_STATES, "delete"])
    if verb == "delete":
        delete_queue(user, queue, seen)
        messages.success(request, f"Queue {name} is deleted.")
        return redirect("queues:tree")
    set_queue_state(user, queue, _STATES[verb], seen)
    return back(request)


def _editable(permissions: Permissions, name: str) -> Queue:
    queue = known_queue(permissions, name)
    if not permissions.may_edit_queue(name):
        raise Forbidden(f"only an admin of the queue above {name}, or a site admin, may change it")
    if (record := object_of("Queue", name)) and not record.is_deleted:
        raise managed_by(record)
    return queue
