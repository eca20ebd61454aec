"""What the views of every page share."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, NamedTuple, TypeVar

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet
from django.forms import Form
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_POST

from batchyard.accounts.models import User
from batchyard.core.errors import ApiError, Forbidden, NotFound

M = TypeVar("M", bound=Model)
View = Callable[..., HttpResponse]

_TITLES = {403: "Not allowed", 404: "Not found", 503: "Not available"}
_LAST_PAGE = 100_000


class Page(NamedTuple):
    rows: list[Any]
    number: int
    previous: int | None
    next: int | None


def user_of(request: HttpRequest) -> User:
    assert isinstance(request.user, User), "every page requires a login"
    return request.user


def one_of(rows: QuerySet[M], **key: Any) -> M:
    """What a user may not see is not there."""
    with suppress(ValidationError):  # of a key that is no id
        if (row := rows.filter(**key).first()) is not None:
            return row
    raise NotFound(f"there is no such {rows.model._meta.verbose_name}, or you may not see it")


def page_of(request: HttpRequest, rows: Any, size: int = 50, parameter: str = "page") -> Page:
    """It reads one row more in place of counting them all."""
    text = request.GET.get(parameter, "")
    number = min(int(text), _LAST_PAGE) if text.isascii() and text.isdigit() and len(text) < 10 else 1
    number = max(number, 1)
    found = list(rows[(number - 1) * size : number * size + 1])
    return Page(found[:size], number, number - 1 or None, number + 1 if len(found) > size else None)


def command(view: View) -> View:
    """A POST behind a button. If it does not suit the present state, the page it came from says why."""

    @require_POST
    @wraps(view)
    def guarded(request: HttpRequest, **arguments: Any) -> HttpResponse:
        try:
            return view(request, **arguments)
        except (Forbidden, NotFound):
            raise
        except ApiError as refusal:
            messages.error(request, str(refusal))
            return back(request)

    return guarded


def back(request: HttpRequest) -> HttpResponse:
    address = request.POST.get("back") or request.headers.get("Referer", "")
    is_ours = url_has_allowed_host_and_scheme(address, {request.get_host()}) and "/" in address
    return redirect(address if is_ours else "/")


def show_refusal(form: Form, refusal: ApiError, field_for: Callable[[str], str | None]) -> None:
    """Puts each problem beside the form's field that `field_for` gives for its place in the manifest."""
    for problem in refusal.problems:
        name = field_for(problem.field)
        form.add_error(*((name, problem.message) if name in form.fields else (None, str(problem))))


def error_page(request: HttpRequest, refusal: ApiError) -> HttpResponse:
    context = {"title": _TITLES.get(refusal.status, "That did not work"), "problems": refusal.problems}
    return render(request, "batchyard/error.html", context, status=refusal.status)
