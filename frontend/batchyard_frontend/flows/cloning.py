from typing import Any
from uuid import UUID

from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods

from batchyard.accounts.models import User
from batchyard.core.errors import ApiError, Forbidden, Problem
from batchyard.manifests.field import Field
from batchyard.queues.permissions import Permissions
from batchyard_frontend.flows.buttons import offers
from batchyard_frontend.flows.clone_form import CloneForm
from batchyard_frontend.pages import one_of, user_of
from batchyard_jobflow.flows.actions import clone_flow
from batchyard_jobflow.models import Flow

_MOST_TRIED = 20  # changed fields, since each trial admits the whole flow


@require_http_methods(["GET", "HEAD", "POST"])
def clone(request: HttpRequest, flow_id: UUID) -> HttpResponse:
    user = user_of(request)
    flow = one_of(Flow.objects.visible_to(user).select_related("owner"), id=flow_id)
    if not offers(Permissions(user), flow)["may_run"]:
        raise Forbidden(f"only a submitter of its queues may clone flow {flow.name}")
    form = CloneForm(flow.manifest["spec"]["parameters"], request.POST if request.method == "POST" else None)
    if form.is_valid():
        try:
            return redirect("flows:flow", clone_flow(user, flow, Field(form.arguments(form.edited()))).id)
        except ApiError as error:
            _show_refusals(user, flow, form)
            for problem in () if form.errors else error.problems:
                form.add_error(None, str(problem))
    elif form.is_bound:
        _show_refusals(user, flow, form)
    return render(request, "batchyard/flows/clone.html", {"flow": flow, "form": form})


def _show_refusals(user: User, flow: Flow, form: CloneForm) -> None:
    """Admission stops at the first fault, and names a place in a job rather than the parameter behind it.

    So this starts from the original run, and tries the user's changes one by one. A refused change is tried
    a second time, in case it needs a later one.
    """
    accepted: list[str] = []
    refused: dict[str, list[Problem]] = {name: [] for name in form.edited()[:_MOST_TRIED]}
    standing = _trial(user, flow, form.arguments(accepted))
    for name in [*refused] * 2:
        if name in refused:
            refused[name] = _trial(user, flow, form.arguments([*accepted, name]))
            if refused[name] in ([], standing):
                standing = refused.pop(name)
                accepted.append(name)
    for name, problems in refused.items():
        for each in problems:
            place = "" if form.field_for(each.field) == name else each.field.rpartition(".")[2]
            form.add_error(name, str(Problem(each.message, field=place)))
    for each in standing if form.errors else ():
        form.add_error(None, str(each))


def _trial(user: User, flow: Flow, arguments: dict[str, Any]) -> list[Problem]:
    try:
        with transaction.atomic():
            clone_flow(user, flow, Field(arguments))
            transaction.set_rollback(True)
    except ApiError as error:
        return error.problems
    return []
