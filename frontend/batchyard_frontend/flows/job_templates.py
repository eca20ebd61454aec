from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_safe

from batchyard.queues.permissions import Permissions
from batchyard_frontend.flows.buttons import may_submit_anywhere, offers, run_command
from batchyard_frontend.pages import command, one_of, user_of
from batchyard_jobflow import declared
from batchyard_jobflow.confirmations import schedules_to_warn_of, seen_of
from batchyard_jobflow.job_templates.references import as_text
from batchyard_jobflow.models import JobTemplate


@require_safe
def template_page(request: HttpRequest, template_id: UUID) -> HttpResponse:
    permissions = Permissions(user := user_of(request))
    template = one_of(JobTemplate.objects.visible_to(user).select_related("owner"), id=template_id)
    schedules, hidden = schedules_to_warn_of(user, template)
    context = {
        "seen": seen_of(template),
        "schedules": schedules,
        "hidden_schedules": hidden,
        "template": template,
        "parameters": [
            each
            | {"default": as_text(each["default"]) if "default" in each else None}
            | {"choices": [as_text(choice) for choice in each.get("choices", ())]}
            for each in template.manifest["spec"]["parameters"]
        ],
        # A template can be submitted to any queue, not only its own.
        "may_submit": may_submit_anywhere(permissions),
    }
    return render(request, "batchyard/flows/template.html", context | offers(permissions, template))


@command
def template_command(request: HttpRequest, template_id: UUID) -> HttpResponse:
    user = user_of(request)
    template = one_of(JobTemplate.objects.visible_to(user), id=template_id)

    def delete(_: str) -> HttpResponse:
        declared.remove(user, template)
        messages.success(request, f"Template {template.name} is deleted.")
        return redirect("flows:templates")

    return run_command(request, template, ["delete"], delete)
