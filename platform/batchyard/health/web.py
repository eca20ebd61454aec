"""The web server's probes. Gunicorn itself replaces a process whose loop has hung."""

import threading

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse

from batchyard.health.database import storage_problem

DRAINING = threading.Event()  # this process has been told to stop


@login_not_required
def alive(request: HttpRequest) -> HttpResponse:
    return _answer("")


@login_not_required
def ready(request: HttpRequest) -> HttpResponse:
    """Submissions need the database and room on its disk, and nothing else."""
    return _answer("it is stopping" if DRAINING.is_set() else storage_problem())


def _answer(problem: str) -> HttpResponse:
    response = HttpResponse(f"{problem or 'ok'}\n", "text/plain", 503 if problem else 200)
    response._has_been_logged = True  # type: ignore[attr-defined]  # or each 503 would be logged as an error
    return response
