"""Security headers and request checks for every page."""

from collections.abc import Callable

from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse

from batchyard.core.disk import release_reserve_if_full
from batchyard.core.errors import ApiError, Invalid
from batchyard_frontend.pages import database_error_page, error_page

_POLICY = (
    "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; frame-ancestors 'none'; "
    "form-action 'self'"
)
_WITH_OWN_STYLES = ("submit-yaml", "api-docs")  # their libraries write style elements


class Pages:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self._get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        response = self._get_response(request)
        has_own_styles = request.resolver_match and request.resolver_match.url_name in _WITH_OWN_STYLES
        styles = "; style-src 'self' 'unsafe-inline'" if has_own_styles else ""
        response.headers.setdefault("Content-Security-Policy", _POLICY + styles)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    def process_view(self, request: HttpRequest, *view: object) -> HttpResponse | None:
        if request.path.startswith("/api/"):
            return None
        texts = (text for given in (request.GET, request.POST) for _, each in given.lists() for text in each)
        if "\0" in request.path or any("\0" in text for text in texts):
            return error_page(request, Invalid("the request holds a NUL character"))
        if request.method == "POST" and request.resolver_match and request.resolver_match.url_name == "login":
            release_reserve_if_full(keep_half=True)  # on a full disk, a user must still log in to delete jobs
        return None

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if isinstance(error, OperationalError | InterfaceError):
            return database_error_page(request, error)
        return error_page(request, error) if isinstance(error, ApiError) else None
