"""What the buttons of flows, schedules and templates share."""

from collections.abc import Callable, Collection

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.utils.text import capfirst

from batchyard.manifests.field import Field
from batchyard.queues.permissions import Permissions, Role
from batchyard_frontend.pages import back, user_of
from batchyard_jobflow.confirmations import Changed, unless_changed
from batchyard_jobflow.models import Owned


def offers(permissions: Permissions, work: Owned) -> dict[str, bool]:
    """Which buttons to show. A flow with several queues is checked job by job when it is submitted."""
    queues = [
        each for each in permissions.queues(Role.NONE) if permissions.policy.tree.is_within(each, work.queue)
    ]
    return {
        "may_manage": permissions.may_manage(work),
        "may_run": permissions.user.is_superuser or any(map(permissions.may_submit, queues)),
        "knows_queue": work.queue in permissions.known_queues(),
    }


def may_submit_anywhere(permissions: Permissions) -> bool:
    return any(map(permissions.may_submit, permissions.queues(Role.NONE)))


def run_command(
    request: HttpRequest, work: Owned, commands: Collection[str], run: Callable[[str], HttpResponse]
) -> HttpResponse:
    """Calls `run` with the name of the posted command, unless the work has changed since it was shown."""
    name = Field(request.POST.get("command"), ("command",)).required().choice(commands)
    try:
        with unless_changed(user_of(request), work, name, request.POST.get("seen")):
            return run(name)
    except Changed as change:
        messages.warning(request, f"{capfirst(str(change))}.")
        return back(request)
