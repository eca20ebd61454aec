"""A token bucket for each caller, in each web process: a shared one would cost every request a round trip."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from rest_framework.throttling import BaseThrottle

from batchyard.accounts.throttling import address_of
from batchyard.core.errors import TooMany

BURST_SECONDS = 10
_PROBES = ("/healthz", "/readyz")


class TooFast(TooMany):
    code = "RateLimited"

    def __init__(self, wait: float) -> None:
        seconds = math.ceil(wait)
        self.headers = {"Retry-After": str(seconds)}
        super().__init__(
            f"too many requests: the limit is {settings.RATE_LIMIT:g} a second; try again in {seconds} s"
        )


class Buckets:
    """When there are too many callers, the one that has been quiet longest starts afresh."""

    def __init__(self, most: int = 20_000) -> None:
        self._most = most
        self._lock = threading.Lock()
        self._levels: OrderedDict[object, tuple[float, float]] = OrderedDict()  # tokens, and as of when

    def take(self, caller: object, rate: float, now: float) -> float:
        """Returns 0, or the seconds until there is a token to take."""
        full = max(rate * BURST_SECONDS, 1)
        with self._lock:
            tokens, since = self._levels.pop(caller, (full, now))
            tokens = min(full, tokens + max(now - since, 0) * rate)
            self._levels[caller] = (tokens - 1 if tokens >= 1 else tokens, now)
            if len(self._levels) > self._most:
                self._levels.popitem(last=False)
        return max(1 - tokens, 0) / rate


_buckets = Buckets()


def count_request(request: HttpRequest, user_id: int | None) -> TooFast | None:
    if not settings.RATE_LIMIT:
        return None
    wait = _buckets.take(user_id or address_of(request), settings.RATE_LIMIT, time.monotonic())
    return TooFast(wait) if wait else None


class Throttle(BaseThrottle):
    """Limits API requests. Middleware cannot, because only the view learns whose token a request has."""

    def allow_request(self, request: Any, view: Any) -> bool:
        if refusal := count_request(request, request.user.pk):
            raise refusal
        return True


class Middleware:
    """Limits requests for pages."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self._get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        return self._get_response(request)

    def process_view(self, request: HttpRequest, view: Any, *arguments: object) -> HttpResponse | None:
        if request.path.startswith("/api/") or request.path in _PROBES:
            return None
        # Only a page that needs a login would read the user from the database anyway.
        user_id = request.user.pk if getattr(view, "login_required", True) else None
        if refusal := count_request(request, user_id):
            return HttpResponse(f"{refusal}\n", "text/plain", refusal.status, headers=refusal.headers)
        return None
