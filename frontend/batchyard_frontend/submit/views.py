"""The submit pages for one job: the form and the templates. `editor` has the page for YAML.

Each takes a POST that checks feasibility and returns an HTML fragment, and a POST that submits. The form also
takes one that switches to YAML.
"""

from functools import partial
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_http_methods, require_safe

from batchyard.core.errors import Unavailable
from batchyard.insights.feasibility import feasibility_of
from batchyard.jobs.submission import submit_jobs
from batchyard.manifests.kinds import Admitted, warnings_of
from batchyard.queues.permissions import Permissions
from batchyard_client.yaml_writer import write_yaml
from batchyard_frontend.pages import one_of, page_of, user_of
from batchyard_frontend.submit.job_form import JobForm
from batchyard_frontend.submit.submission_form import SubmissionForm
from batchyard_frontend.submit.template_form import TemplateForm
from batchyard_jobflow.flows.services import start_flow
from batchyard_jobflow.models import JobTemplate

CHECK = "batchyard/submit/feasibility.html"


@require_http_methods(["GET", "POST"])
def from_form(request: HttpRequest) -> HttpResponse:
    form = JobForm(Permissions(user_of(request)), request.POST or None, request.GET.get("queue", ""))
    if "as_yaml" not in request.POST:
        return _one_job(request, form, {"way": "form"})
    for field in form.faulty():
        messages.warning(request, f"{field.label} is left out: {field.errors[0]}")
    values = form.stand_ins() | {"image": ""} | form.cleaned_data
    request.session["draft"] = write_yaml(form.whole_manifest(values))
    return redirect(f"{reverse('submit-yaml')}?draft")


@require_safe
def choose_template(request: HttpRequest) -> HttpResponse:
    rows = JobTemplate.objects.visible_to(user_of(request)).select_related("owner").order_by("name", "id")
    return render(
        request, "batchyard/submit/templates.html", {"page": page_of(request, rows), "way": "template"}
    )


@require_http_methods(["GET", "POST"])
def from_template(request: HttpRequest, template_id: UUID) -> HttpResponse:
    user = user_of(request)
    template = one_of(JobTemplate.objects.visible_to(user).select_related("owner"), id=template_id)
    form = TemplateForm(Permissions(user), template, request.POST or None)
    return _one_job(request, form, {"way": "template", "template": template})


def checked(request: HttpRequest, job: Admitted) -> dict[str, Any]:
    """What `CHECK` shows of a job. Raises if the job would be refused."""
    found: dict[str, Any]
    try:
        found = {"feasibility": feasibility_of(user_of(request), job)}
    except Unavailable as error:
        found = {"unknown": str(error)}
    return found | {"warnings": warnings_of([job])}


def _one_job(request: HttpRequest, form: SubmissionForm, context: dict[str, Any]) -> HttpResponse:
    if "check" in request.POST:
        return render(request, CHECK, form.carry_out(partial(checked, request)) or {"unready": form})
    submitted = form.carry_out(partial(_submit, request, form))
    return submitted or render(request, f"batchyard/submit/{context['way']}.html", context | {"form": form})


def _submit(request: HttpRequest, form: SubmissionForm, job: Admitted) -> HttpResponse:
    if sweep := form.sweep(form.cleaned_data):
        page = redirect("flows:flow", start_flow(user_of(request), sweep)[0].id)
    else:
        page = redirect("jobs:job", submit_jobs(user_of(request), [job])[0][0].id)
    for warning in warnings_of([sweep or job]):
        messages.warning(request, str(warning))
    return page
