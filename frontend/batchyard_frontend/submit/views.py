"""The submit pages: form, YAML and template.

Each takes a POST that checks feasibility and returns an HTML fragment, and a POST that submits. The form also
takes one that switches to YAML.
"""

from collections.abc import Callable
from typing import Any
from uuid import UUID

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_http_methods, require_safe

from batchyard.accounts.models import User
from batchyard.apply import apply_manifests
from batchyard.core.errors import ApiError, NotFound, Unavailable
from batchyard.insights.feasibility import feasibility_of
from batchyard.jobs.hooks import hooks_for
from batchyard.jobs.management import clone_of
from batchyard.jobs.models import Job
from batchyard.jobs.submission import submit_jobs
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import Admitted, admit, warnings_of
from batchyard.manifests.limits import MAX_BYTES
from batchyard.manifests.reader import decode_text, read_manifests
from batchyard.queues.permissions import Permissions
from batchyard_frontend.forms import PlainForm
from batchyard_frontend.pages import one_of, page_of, show_error, user_of
from batchyard_frontend.submit.job_form import JobForm
from batchyard_frontend.submit.template_form import TemplateForm
from batchyard_frontend.templatetags.batchyard import as_yaml
from batchyard_jobflow.job_templates.services import job_from
from batchyard_jobflow.models import JobTemplate, Schedule

_get_or_post = require_http_methods(["GET", "POST"])

_PAGES = {"Job": "/jobs/{}/", "JobFlow": "/flows/{}/", "CronJob": "/flows/schedules/{}/"}
_EDITABLE: dict[str, Any] = {"template": JobTemplate, "schedule": Schedule}


class YamlForm(PlainForm):
    manifests = forms.CharField(strip=False, widget=forms.Textarea({"rows": 24, "spellcheck": "false"}))


@_get_or_post
def from_form(request: HttpRequest) -> HttpResponse:
    user = user_of(request)
    form = JobForm(Permissions(user), request.POST or None, initial={"queue": request.GET.get("queue")})
    if "as_yaml" in request.POST and form.is_valid():
        request.session["draft"] = as_yaml(form.manifest)
        return redirect(f"{reverse('submit-yaml')}?draft")
    return _one_job(request, form, lambda: admit(Field(form.manifest), ["Job"], hooks_for(user)), "form", {})


@require_safe
def choose_template(request: HttpRequest) -> HttpResponse:
    rows = JobTemplate.objects.visible_to(user_of(request)).select_related("owner").order_by("name", "id")
    return render(
        request, "batchyard/submit/templates.html", {"page": page_of(request, rows), "way": "template"}
    )


@_get_or_post
def from_template(request: HttpRequest, template_id: UUID) -> HttpResponse:
    user = user_of(request)
    template = one_of(JobTemplate.objects.visible_to(user), id=template_id)
    form = TemplateForm(Permissions(user), template, request.POST or None)
    return _one_job(
        request,
        form,
        lambda: job_from(user, template, Field(form.arguments())),
        "template",
        {"template": template},
    )


@_get_or_post
def from_yaml(request: HttpRequest) -> HttpResponse:
    user, context = user_of(request), {"way": "yaml"}
    if request.method == "GET" or "load" in request.POST:
        return render(request, "batchyard/submit/yaml.html", context | _editor(request))
    form, is_check = YamlForm(request.POST), "check" in request.POST
    try:
        origins = read_manifests(request.POST.get("manifests", "").encode())
        applied, warnings = apply_manifests(user, origins, dry_run=is_check)
        if is_check:
            jobs = [each for each in origins if each["kind"].value == "Job"]
            job = admit(jobs[0], ["Job"], hooks_for(user)) if len(jobs) == len(origins) == 1 else None
            found = {"applied": applied, "warnings": warnings} | (_feasibility(user, job) if job else {})
            return render(request, "batchyard/submit/feasibility.html", found)
    except ApiError as error:
        if is_check:
            return render(request, "batchyard/submit/feasibility.html", {"problems": error.problems})
        refused = {"form": form, "problems": error.problems}
        return render(request, "batchyard/submit/yaml.html", context | refused)
    for warning in warnings[:10]:
        messages.warning(request, str(warning))
    told = ", ".join(f"{each.kind} {each.name} {each.action}" for each in applied[:10])
    messages.success(request, told + (f", and {len(applied) - 10} more." if len(applied) > 10 else "."))
    shown = [each for each in applied if each.kind in _PAGES]
    if len(shown) == 1:
        return redirect(_PAGES[shown[0].kind].format(shown[0].id))
    return redirect("jobs:list" if shown else "submit-templates" if applied[-1].id else "/queues/")


def _one_job(
    request: HttpRequest,
    form: JobForm | TemplateForm,
    job: Callable[[], Admitted],
    way: str,
    context: dict[str, Any],
) -> HttpResponse:
    user, is_check = user_of(request), "check" in request.POST
    try:
        if form.is_valid():
            admitted = job()
            if is_check:
                found = _feasibility(user, admitted) | {"warnings": warnings_of([admitted])}
                return render(request, "batchyard/submit/feasibility.html", found)
            job_id = submit_jobs(user, [admitted])[0][0].id
            for warning in warnings_of([admitted]):
                messages.warning(request, str(warning))
            return redirect("jobs:job", job_id)
    except ApiError as error:
        show_error(form, error, form.field_for)
    if is_check:
        return render(request, "batchyard/submit/feasibility.html", {"unready": form})
    return render(request, f"batchyard/submit/{way}.html", context | {"form": form, "way": way})


def _feasibility(user: User, job: Admitted) -> dict[str, Any]:
    try:
        return {"feasibility": feasibility_of(user, job)}
    except Unavailable as error:
        return {"unknown": str(error)}


def _editor(request: HttpRequest) -> dict[str, Any]:
    try:
        return {"form": YamlForm(initial={"manifests": _first_text(request)})}
    except NotFound:
        raise
    except ApiError as error:
        return {"form": YamlForm(initial=request.POST.dict()), "problems": error.problems}


def _first_text(request: HttpRequest) -> str:
    user = user_of(request)
    if file := request.FILES.get("file"):
        return decode_text(file.read(MAX_BYTES + 1), file.name or "")
    if "draft" in request.GET:
        return str(request.session.get("draft", ""))
    if "clone" in request.GET:
        return as_yaml(clone_of(one_of(Job.objects.visible_to(user), id=request.GET["clone"])))
    for key, model in _EDITABLE.items():
        if key in request.GET:
            return as_yaml(one_of(model.objects.visible_to(user), id=request.GET[key]).manifest)
    return request.POST.get("manifests", "")
