"""How django-axes counts failed logins."""

from ipaddress import IPv6Address, IPv6Network, ip_address
from typing import Any

from axes.attempts import get_cool_off_threshold
from axes.handlers.database import AxesDatabaseHandler
from axes.models import AccessAttempt
from django.conf import settings
from django.db.models import Sum
from django.http import HttpRequest

_ADDRESS_FACTOR = 20  # a whole office may share an address


class Handler(AxesDatabaseHandler):  # type: ignore[misc]
    def get_failures(self, request: Any, credentials: dict[str, Any] | None = None) -> int:
        """Trying one password on many names locks the address too."""
        recent = AccessAttempt.objects.filter(
            ip_address=request.axes_ip_address, attempt_time__gte=get_cool_off_threshold(request)
        )
        of_address = recent.aggregate(total=Sum("failures_since_start"))["total"] or 0
        return int(max(super().get_failures(request, credentials), of_address // _ADDRESS_FACTOR))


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
