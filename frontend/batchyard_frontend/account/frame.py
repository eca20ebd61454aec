"""What the pages of this section share."""

from collections.abc import Callable
from typing import Any, TypeVar

from django.forms import Form
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_http_methods

from batchyard.core.errors import Conflict, Invalid
from batchyard.queues.permissions import Permissions, Role
from batchyard_frontend.pages import show_error, user_of

T = TypeVar("T")

# A page with a form handles its own POST, so that errors appear beside their fields.
page_with_form = require_http_methods(["GET", "HEAD", "POST"])


def posted(request: HttpRequest) -> Any:
    return request.POST if request.method == "POST" else None


def attempt(
    form: Form, act: Callable[[dict[str, Any]], T], field_for: Callable[[str], str] = str
) -> T | None:
    """Returns the result of `act` if the form was submitted and accepted, and otherwise None."""
    if form.is_valid():
        try:
            return act(form.cleaned_data)
        except (Invalid, Conflict) as error:
            show_error(form, error, field_for)
    return None


def show(request: HttpRequest, template: str, tab: str, **context: Any) -> HttpResponse:
    administered = Permissions(user_of(request)).queues(Role.ADMIN)
    status = 400 if "form" in context and context["form"].errors else 200
    context |= {"tab": tab, "administered": sorted(administered)}
    return render(request, f"batchyard/account/{template}.html", context, status=status)
