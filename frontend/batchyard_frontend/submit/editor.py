"""The editor for manifests of any kind. A POST checks the text, opens a file or applies the text."""

from contextlib import suppress
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods

from batchyard.apply import admit_request, apply_manifests
from batchyard.core.errors import ApiError, NotFound
from batchyard.jobs.management import clone_of
from batchyard.jobs.models import Job
from batchyard.manifests.field import Field
from batchyard.manifests.reader import decode_text, read_manifests
from batchyard_client.manifest_files import MAX_BYTES
from batchyard_client.yaml_writer import write_yaml
from batchyard_frontend.forms import PlainForm
from batchyard_frontend.pages import one_of, user_of
from batchyard_frontend.submit.views import CHECK, checked
from batchyard_jobflow.declared import version_of
from batchyard_jobflow.models import JobTemplate, Schedule

_PAGES = {"Job": "/jobs/{}/", "JobFlow": "/flows/{}/", "CronJob": "/flows/schedules/{}/"}
_EDITABLE: dict[str, Any] = {"template": JobTemplate, "schedule": Schedule}
_MOST_TOLD = 10


class YamlForm(PlainForm):
    manifests = forms.CharField(strip=False, widget=forms.Textarea({"rows": 24, "spellcheck": "false"}))
    seen = forms.CharField(required=False, widget=forms.HiddenInput)  # the version that Edit opened


@require_http_methods(["GET", "POST"])
def from_yaml(request: HttpRequest) -> HttpResponse:
    if "check" in request.POST:
        return render(request, CHECK, _check(request))
    fields, problems = request.POST.dict(), []
    try:
        if request.method == "GET":
            fields = _first_fields(request)
        elif "load" not in request.POST:
            return _apply(request)
        elif file := request.FILES.get("file"):
            fields["manifests"] = decode_text(file.read(MAX_BYTES + 1), file.name or "")
    except ApiError as error:
        if request.method == "GET" and isinstance(error, NotFound):
            raise
        problems = error.problems
    context = {"way": "yaml", "form": YamlForm(initial=fields), "problems": problems}
    return render(request, "batchyard/submit/yaml.html", context)


def _first_fields(request: HttpRequest) -> dict[str, Any]:
    if "draft" in request.GET:
        return {"manifests": request.session.get("draft", "")}
    if "clone" in request.GET:
        job = one_of(Job.objects.visible_to(user_of(request)), id=request.GET["clone"])
        return {"manifests": write_yaml(clone_of(job))}
    if not (row := _edited(request)):
        return {}
    if not row.may_be_changed_by(user_of(request)):  # applying a template then makes a copy
        return {"manifests": write_yaml(row.manifest)}
    # The version is in the text, so that it stays with a draft that outlives this page.
    metadata = {**row.manifest["metadata"], "resourceVersion": version_of(row)}
    return {"manifests": write_yaml({**row.manifest, "metadata": metadata}), "seen": version_of(row)}


def _edited(request: HttpRequest) -> JobTemplate | Schedule | None:
    for key, model in _EDITABLE.items():
        if key in request.GET:
            row: JobTemplate | Schedule = one_of(
                model.objects.visible_to(user_of(request)), id=request.GET[key]
            )
            return row
    return None


def _manifests(request: HttpRequest) -> list[Field]:
    """Text that was pasted over what Edit opened has no version, so it gets that of the page."""
    origins = read_manifests(request.POST.get("manifests", "").encode())
    with suppress(NotFound):
        if (seen := request.POST.get("seen")) and (row := _edited(request)):
            for each in (each for each in origins if each["kind"].value == row.manifest["kind"]):
                if each["metadata"]["name"].value == row.name and not each["metadata"]["resourceVersion"]:
                    each["metadata"].value["resourceVersion"] = seen
    return origins


def _check(request: HttpRequest) -> dict[str, Any]:
    if not request.POST.get("manifests", "").strip():
        return {}
    try:
        origins = _manifests(request)
        applied, warnings = apply_manifests(user_of(request), origins, dry_run=True)
        if [(each.kind, each.action) for each in applied] == [("Job", "created")]:
            return checked(request, *admit_request(user_of(request), origins, ["Job"]))
    except ApiError as error:
        return {"problems": error.problems}
    return {"applied": applied, "warnings": warnings}


def _apply(request: HttpRequest) -> HttpResponse:
    applied, warnings = apply_manifests(user_of(request), _manifests(request))
    for warning in warnings[:_MOST_TOLD]:
        messages.warning(request, str(warning))
    told = ", ".join(f"{each.kind} {each.name} {each.action}" for each in applied[:_MOST_TOLD])
    more = len(applied) - _MOST_TOLD
    messages.success(request, told + (f", and {more} more." if more > 0 else "."))
    shown = [each for each in applied if each.kind in _PAGES]
    if len(shown) == 1:
        return redirect(_PAGES[shown[0].kind].format(shown[0].id))
    if applied[-1].kind == "Group" and not shown:
        return redirect("/account/groups/")
    return redirect("jobs:list" if shown else "submit-templates" if applied[-1].id else "/queues/")
