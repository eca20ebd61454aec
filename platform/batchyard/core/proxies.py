"""The proxy that the environment names for an address."""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies_environment


def proxy_for(url: str) -> str | None:
    proxies, parts = getproxies_environment(), urlsplit(url)
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or any(_covers(each, parts) for each in proxies.get("no", "").replace(",", " ").split()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, url: SplitResult) -> bool:
    """NO_PROXY is written for kubectl, with forms that Python's clients miss: IPv6 ranges, ports and `*.`."""
    if entry == "*":
        return True
    host = url.hostname or ""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    with suppress(ValueError):
        listed = urlsplit(f"//{entry}")
        name = (listed.hostname or "").lstrip("*.")
        port = url.port or (443 if url.scheme == "https" else 80)
        return listed.port in (None, port) and f".{host}".endswith(f".{name}")
    return False
