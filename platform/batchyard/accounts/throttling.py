"""How django-axes counts failed logins."""

from datetime import timedelta
from ipaddress import IPv6Address, IPv6Network, ip_address
from typing import Any

from axes.attempts import get_cool_off_threshold
from axes.handlers.database import AxesDatabaseHandler
from axes.models import AccessAttempt
from django.conf import settings
from django.db.models import Q, Sum
from django.http import HttpRequest, HttpResponse

_ADDRESS_FACTOR = 20  # a whole office may share an address
_PEER_FACTOR = 2  # so that no one client of a proxy locks the others out
_BROWSER_COOKIE = "batchyard_browser"
_BROWSER_COOKIE_LIFE = timedelta(days=365)
_KNOWN_BROWSER = "known browser"


class Handler(AxesDatabaseHandler):  # type: ignore[misc]
    """Whoever goes around the proxy can claim any address, so failures also count by the connection's peer.

    A proxy's clients all have one peer, and a claimed address may be another's. So a browser in which the
    user has logged in before is locked only by the failures of such browsers.
    """

    def user_login_failed(
        self, sender: Any, credentials: dict[str, Any], request: Any = None, **others: Any
    ) -> None:
        if request is not None:
            # Besides the name and the address, axes keeps attempts apart only by this column.
            request.axes_user_agent = _source_of(request, name_of(request, credentials))
        super().user_login_failed(sender, credentials, request, **others)

    def get_failures(self, request: Any, credentials: dict[str, Any] | None = None) -> int:
        """The count that is nearest its limit, scaled to the limit for one name at one address."""
        name = name_of(request, credentials)
        source = _source_of(request, name)
        of_name, of_source = Q(username=name), Q(user_agent=source)
        of_address = Q(ip_address=request.axes_ip_address)
        factors = [
            (of_name & of_address, 1),
            (of_address, _ADDRESS_FACTOR),
            (of_name & of_source, _PEER_FACTOR),
            (of_source, _ADDRESS_FACTOR * _PEER_FACTOR),
        ]
        if source == _KNOWN_BROWSER:
            factors = [(of_name & of_source, 1)]
        recent = AccessAttempt.objects.filter(attempt_time__gte=get_cool_off_threshold(request))
        return max(
            int(recent.filter(rows).aggregate(total=Sum("failures_since_start", default=0))["total"])
            // factor
            for rows, factor in factors
        )


def remember_browser(response: HttpResponse, name: str) -> None:
    """After a login with the right password."""
    response.set_signed_cookie(
        _BROWSER_COOKIE,
        "known",
        salt=name,
        max_age=_BROWSER_COOKIE_LIFE,
        secure=settings.SESSION_COOKIE_SECURE,
        httponly=True,
        samesite="Lax",
    )


def _source_of(request: HttpRequest, name: str) -> str:
    if request.get_signed_cookie(_BROWSER_COOKIE, None, salt=name, max_age=_BROWSER_COOKIE_LIFE):
        return _KNOWN_BROWSER
    return f"peer {_counted_as(request.META.get('REMOTE_ADDR', ''))}"


def address_of(request: HttpRequest) -> str | None:
    """Each trusted proxy appends its peer to X-Forwarded-For. Any others are the client's word."""
    peer = request.META.get("REMOTE_ADDR", "")
    hops = [*request.META.get("HTTP_X_FORWARDED_FOR", "").split(","), peer]
    return (
        _counted_as(hops[-1 - settings.PROXIES]) if len(hops) > settings.PROXIES else None
    ) or _counted_as(peer)


def _counted_as(text: str) -> str | None:
    text = text.strip()
    if text.startswith("[") or text.count(":") == 1:  # some proxies add the port
        text = text[1:].partition("]")[0] if text.startswith("[") else text.partition(":")[0]
    try:
        address = ip_address(text)
    except ValueError:
        return None
    if isinstance(address, IPv6Address):  # one subscriber has a whole /64
        return str(address.ipv4_mapped or IPv6Network((int(address), 64), strict=False).network_address)
    return str(address)


def name_of(request: HttpRequest, credentials: dict[str, Any] | None) -> str:
    """Cut to what its column holds."""
    return str((credentials or request.POST).get("username") or "")[:255]
