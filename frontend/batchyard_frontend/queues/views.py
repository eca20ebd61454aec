from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_safe

from batchyard.custom_resources.managed import object_of
from batchyard.jobs.models import Job
from batchyard.jobs.reasons import why_waiting
from batchyard.jobs.redaction import Reader
from batchyard.jobs.state import Phase
from batchyard.queues.admission import DEFAULT_QUEUE
from batchyard.queues.budgets import burns
from batchyard.queues.models import Queue
from batchyard.queues.permissions import Permissions, Role
from batchyard.queues.pools import describe_nodes
from batchyard.queues.rules import PRIVILEGES
from batchyard.teams.memberships import higher_roles, memberships_for
from batchyard.teams.queue_status import statuses
from batchyard.teams.queues import closing_state, deleting_state
from batchyard_frontend.pages import one_of, page_of, user_of
from batchyard_frontend.queues.bars import bars, resources_in
from batchyard_frontend.queues.form import LIMITS, RUNTIMES
from batchyard_frontend.templatetags.batchyard import span
from batchyard_scheduler.model.queue import ROOT, QueueTree
from batchyard_scheduler.model.resources import parse_resources

_DEEPEST_INDENT = 8
_MEMBERS_SHOWN = 30


def known_queue(permissions: Permissions, name: str) -> Queue:
    return one_of(permissions.in_queues(Queue.objects.all(), "name"), name=name)


@require_safe
def queue_tree(request: HttpRequest) -> HttpResponse:
    permissions = Permissions(user_of(request))
    tree = permissions.policy.tree
    page = page_of(request, list(_depth_first(tree, set(permissions.known_queues()))), 200)
    found = statuses([ROOT, *(name for name, _ in page.rows)])
    cluster = found.pop(ROOT)
    resources = resources_in(tree, found) or ["cpu"]
    resource = asked if (asked := request.GET.get("resource", "")) in resources else resources[0]
    figures = bars(tree, resource, found, cluster)
    context = {
        "page": page,
        "resources": resources,
        "resource": resource,
        "rows": [
            {"name": name, "indent": range(min(depth, _DEEPEST_INDENT)), "status": found[name], "bar": bar}
            for (name, depth), bar in zip(page.rows, figures, strict=True)
        ],
        "may_create": bool(permissions.queues(Role.ADMIN)),
    }
    return render(request, "batchyard/queues/tree.html", context)


@require_safe
def queue_page(request: HttpRequest, name: str) -> HttpResponse:
    permissions = Permissions(user := user_of(request))
    queue, tree, known = (
        known_queue(permissions, name),
        permissions.policy.tree,
        set(permissions.known_queues()),
    )
    status, cluster = statuses([name, ROOT]).values()
    spec, line = queue.manifest["spec"], [q.name for q in tree.path(name)]
    waiting = Job.objects.visible_to(user).filter(
        queue__in=permissions.policy.within(name), phase=Phase.PENDING
    )
    page = page_of(request, waiting.order_by("id").values_list("id", flat=True), 20)
    jobs = Job.objects.filter(id__in=page.rows).select_related("owner", "diagnosis").defer("spec")
    members = memberships_for(user).filter(queue__name__in=line).order_by("role", "id")
    shown = list(members[:_MEMBERS_SHOWN])
    rules, reader = permissions.policy.rules(name), Reader(user, permissions)
    context = {
        "queue": queue,
        "spec": spec,
        "status": status,
        "closed_by": tree.closed_by(name),
        "above": [each for each in line[:0:-1] if each in known],
        "below": [each.name for each in tree.children.get(name, ()) if each.name in known],
        "figures": [
            (resource, *bars(tree, resource, {name: status}, cluster))
            for resource in resources_in(tree, {name: status})
        ],
        "budgets": list(_budgets(permissions, name)),
        "reservations": [
            each for each in permissions.policy.reservations if each.queue in known and each.queue in line
        ],
        "weights": spec["weight"] if isinstance(spec["weight"], dict) else {},
        "limits": [(label, spec[key]) for key, label in LIMITS.items() if key in spec]
        + [(label, span(spec[key])) for key, label in RUNTIMES.items() if key in spec],
        "pool": describe_nodes(tree.pool_of(name)),
        "pool_preferences": [
            text for each in tree.path(name) for text in describe_nodes(each.pool_preferences)
        ],
        "rules": rules,
        "privileges": [PRIVILEGES[each] for each in rules.allow],
        "members": list(zip(shown, higher_roles(user, shown), strict=True)),
        "more_members": max(0, members.count() - _MEMBERS_SHOWN),
        "page": page,
        "jobs": [(job, why_waiting(job, reader).message) for job in jobs.order_by("id")],
        "may_view": permissions.role(name) >= Role.VIEWER,
        "may_submit": permissions.may_submit(name) and not tree.refusal(name),
        "may_divide": permissions.role(name) == Role.ADMIN,
        "made_by": (made_by := object_of("Queue", name)),
        "may_edit": permissions.may_edit_queue(name) and (not made_by or made_by.is_deleted),
        "is_deletable": name != DEFAULT_QUEUE and name not in tree.children,
    }
    if context["may_edit"]:
        context |= {
            "closing_state": closing_state(queue, permissions.policy),
            "count_below": len(permissions.policy.within(name)) - 1,
            "deleting_state": deleting_state(queue),
            "own_roles": queue.memberships.count(),
        }
    return render(request, "batchyard/queues/queue.html", context)


def _budgets(permissions: Permissions, name: str) -> Iterator[dict[str, Any]]:
    """All that bind the reader in this queue. Its viewers also see the users who have spent most."""
    tree, now = permissions.policy.tree, timezone.now().timestamp()
    own = list(burns(tree, [each.name for each in tree.path(name)], [permissions.user.username]))
    others = burns(tree, [name], None) if permissions.role(name) >= Role.VIEWER else ()
    others = islice(
        (each for each in others if each.account.user not in (None, permissions.user.username)),
        _MEMBERS_SHOWN,
    )
    figures = statuses(sorted({each.account.queue for each in own}))
    for burn in (*own, *others):
        account = burn.account
        held = {} if account.user else parse_resources(figures[account.queue].get("used"))
        yield burn.figures() | {
            "queue": account.queue,
            "user": account.user,
            "level": burn.level,
            "percent": f"{min(100, 100 * burn.part):.1f}",
            "elapsed": f"{100 * (now - account.start) / (account.end - account.start):.1f}",
            "runsOutAt": burn.runs_out_at(held),
            "warning": burn.level
            and burn in own
            and (account.user or account.queue != name)
            and burn.message,
        }


def _depth_first(tree: QueueTree, known: Collection[str]) -> Iterator[tuple[str, int]]:
    """A queue that the user does not know adds no depth."""
    stack = [(ROOT, 0)]
    while stack:
        name, depth = stack.pop()
        if name in known:
            yield name, depth
        below = sorted((each.name for each in tree.children.get(name, ())), reverse=True)
        stack += [(each, depth + (name in known)) for each in below]
