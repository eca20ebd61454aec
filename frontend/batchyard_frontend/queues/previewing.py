"""A form is saved only as it was last previewed, and only over the manifests that its author has seen."""

from collections.abc import Callable, Iterable
from typing import Any

from django.contrib import messages
from django.core import signing
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render

from batchyard.accounts.models import User
from batchyard.apply import apply_manifests
from batchyard.core.errors import ApiError, Conflict, Invalid, Unavailable
from batchyard.core.seen import state_digest
from batchyard.insights.preview import preview_queues
from batchyard.manifests.field import Document, Field
from batchyard.queues.models import Declared, Queue
from batchyard.teams.queues import editing_policy
from batchyard_frontend.pages import user_of
from batchyard_frontend.queues.bars import in_order, rounded
from batchyard_frontend.queues.base_form import Manifest, ManifestsForm, Stored, sentence
from batchyard_scheduler.model.quantity import parse_amount

_ROWS_SHOWN = 50
_WARNINGS_SHOWN = 10


def read_stored(names: Iterable[str], model: type[Declared] = Queue) -> Stored:
    return dict(model._default_manager.filter(name__in=names).values_list("name", "manifest"))


def preview_or_save(
    request: HttpRequest,
    form_for: Callable[[Stored, QueryDict | None], ManifestsForm],
    stored: Stored,
    template: str,
    **context: Any,
) -> HttpResponse:
    """The page carries the manifests that it was made from, which tell its author's edits from others'."""
    user, signer = user_of(request), signing.Signer(salt=request.path)
    data: QueryDict | None = request.POST or None
    try:
        seen = signer.unsign_object(version) if (version := request.POST.get("version")) else stored
    except signing.BadSignature:
        raise Invalid("this form is out of date, so nothing was saved; open it again") from None
    if is_overtaken := seen != stored:
        data, overlaps = form_for(seen, data).merged_into(form_for(stored, None))
        context["contested"] = [each for each in overlaps if each.yours]
        context["kept"] = [each for each in overlaps if not each.yours]
    form = form_for(stored, data)
    if form.is_bound:
        context |= _review(user, form)
    if "save" in request.POST and not (form.errors or is_overtaken):
        if set(context["previewed"].split()) <= set(request.POST.get("previewed", "").split()):
            try:
                return _save(request, form, stored, context.get("name"))
            except ApiError as error:
                form.show_errors(error.problems)
        context["is_outdated"] = True
    context |= {
        "form": form,
        "version": signer.sign_object(stored, compress=True),
        "is_overtaken": is_overtaken,
    }
    return render(request, f"batchyard/{form.noun}s/{template}.html", context)


def _origins(manifests: list[Manifest]) -> list[Field]:
    return [Field(each, document=Document(each["metadata"]["name"])) for each in manifests]


def _review(user: User, form: ManifestsForm) -> dict[str, Any]:
    """Admission stops at the first fault, so it is run again without each faulty field."""
    found: dict[str, Any] = {}
    form.is_valid()
    while origins := _origins(form.manifests()):
        try:
            if form.errors:
                apply_manifests(user, origins, dry_run=True)
            else:
                found = _preview(user, origins)
        except ApiError as error:
            if form.show_errors(error.problems):
                continue
        for warning in dict.fromkeys(each for origin in origins for each in origin.document.warnings):
            form.show_warning(form.field_for(warning), warning.message)
        break
    return found


def _preview(user: User, origins: list[Field]) -> dict[str, Any]:
    """`previewed` has a digest of each thing that the admin must have seen before a save."""
    promises: list[object] = [[each.value for each in origins]]
    try:
        preview = preview_queues(user, origins)
    except Unavailable as error:
        found: dict[str, Any] = {"unknown": str(error)}
    else:
        promises += [(each["id"], each["pods"]) for each in preview["evict"]]
        promises += range(preview["hidden"]["evict"])
        found = {
            "outcomes": [
                (verb, jobs[:_ROWS_SHOWN], len(jobs[_ROWS_SHOWN:]), preview["hidden"][verb])
                for verb in ("start", "evict")
                if (jobs := preview[verb]) or preview["hidden"][verb]
            ],
            "shares": _changed_shares(preview["fairShares"]),
        }
    warnings = list(dict.fromkeys(each.message for origin in origins for each in origin.document.warnings))
    return found | {
        "warnings": list(map(sentence, warnings)),
        "previewed": " ".join(map(state_digest, [*promises, *warnings])),
    }


def _save(request: HttpRequest, form: ManifestsForm, seen: Stored, page: str | None) -> HttpResponse:
    manifests, noun = form.manifests(), form.noun
    user, names = user_of(request), [each["metadata"]["name"] for each in manifests]
    with editing_policy(user):
        if read_stored([*seen, *names], form.model) != seen:
            raise Conflict(f"somebody has just changed these {noun}s, so nothing was saved; preview again")
        _, warnings = apply_manifests(user, _origins(manifests))
    for text in list(dict.fromkeys(each.message for each in warnings))[:_WARNINGS_SHOWN]:
        messages.warning(request, sentence(text))
    saved = f"{noun.title()} {names[0]} is" if len(names) == 1 else f"The {len(names)} {noun}s are"
    messages.success(request, f"{saved} saved.")
    return redirect(form.saved_page, page or names[0])


def _changed_shares(shares: dict[str, dict[str, dict[str, str]]]) -> list[tuple[str, ...]]:
    resources = in_order(name for share in shares.values() for side in share.values() for name in side)
    return [
        (queue, resource, *(rounded(resource, parse_amount(resource, each)) for each in (before, after)))
        for resource in resources
        for queue, share in shares.items()
        if resource != "pods"
        and (before := share["before"].get(resource, "0")) != (after := share["after"].get(resource, "0"))
    ]
