"""What the views of every page share."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet
from django.forms import Form
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.loader import render_to_string
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_POST

from batchyard.accounts.models import User
from batchyard.core.errors import ApiError, Forbidden, NotFound
from batchyard.health.database import cause_of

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


def zone_of(request: HttpRequest | None) -> ZoneInfo:
    """The reader's, as `theme.js` tells it. Some browsers use names that the zone database has retired."""
    try:
        return ZoneInfo(request.COOKIES.get("zone", "UTC") if request else "UTC")
    except (ValueError, KeyError, OSError):
        return ZoneInfo("UTC")


def one_of(rows: QuerySet[M], **key: Any) -> M:
    """Raises NotFound both for a missing row and for one that the user may not see."""
    with suppress(ValidationError):  # raised for a key that is not a valid id
        if (row := rows.filter(**key).first()) is not None:
            return row
    raise NotFound(f"there is no such {rows.model._meta.verbose_name}, or you may not see it")


def page_of(request: HttpRequest, rows: Any, size: int = 50, parameter: str = "page") -> Page:
    """Reads one extra row to learn whether there is a next page, instead of counting all rows."""
    text = request.GET.get(parameter, "")
    number = min(int(text), _LAST_PAGE) if text.isascii() and text.isdigit() and len(text) < 10 else 1
    number = max(number, 1)
    found = list(rows[(number - 1) * size : number * size + 1])
    return Page(found[:size], number, number - 1 or None, number + 1 if len(found) > size else None)


def command(view: View) -> View:
    """Wraps the POST view of a button. If the command is refused, the previous page shows why."""

    @require_POST
    @wraps(view)
    def guarded(request: HttpRequest, **arguments: Any) -> HttpResponse:
        try:
            return view(request, **arguments)
        except (Forbidden, NotFound):
            raise
        except ApiError as error:
            messages.error(request, str(error))
            return back(request)

    return guarded


def back(request: HttpRequest) -> HttpResponse:
    address = request.POST.get("back") or request.headers.get("Referer", "")
    return redirect(address if _is_ours(request, address) else "/")


def page_of_form(request: HttpRequest) -> str | None:
    """The path and query of our page from which a browser sent this POST, and now waits for another page."""
    address = request.headers.get("Referer", "")
    wants_a_page = "text/html" in request.headers.get("Accept", "")
    if request.method == "POST" and wants_a_page and _is_ours(request, address):
        path = urlsplit(address)._replace(scheme="", netloc="").geturl()
        return path if _is_ours(request, path) else None
    return None


def _is_ours(request: HttpRequest, address: str) -> bool:
    return url_has_allowed_host_and_scheme(address, {request.get_host()}) and "/" in address


def show_error(form: Form, error: ApiError, field_for: Callable[[str], str | None]) -> None:
    """Puts each problem beside the form's field that `field_for` gives for its place in the manifest."""
    for problem in error.problems:
        name = field_for(problem.field)
        form.add_error(*((name, problem.message) if name in form.fields else (None, str(problem))))


def error_page(request: HttpRequest, error: ApiError) -> HttpResponse:
    context = {"title": _TITLES.get(error.status, "That did not work"), "problems": error.problems}
    return render(request, "batchyard/error.html", context, status=error.status)


def database_error_page(request: HttpRequest, error: Exception) -> HttpResponse:
    """Rendered without context processors, since those read the database."""
    return HttpResponse(
        render_to_string("500.html", {"cause": cause_of(error), "request": request}), status=503
    )
