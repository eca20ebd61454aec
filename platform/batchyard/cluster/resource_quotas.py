from collections.abc import Iterable, Iterator

from batchyard.cluster.interface import Object
from batchyard_scheduler.model.quantity import describe_amount, format_amount, saturated_amount
from batchyard_scheduler.model.resources import Resources


def quota_shortage(quotas: Iterable[Object], gang: Resources) -> str:
    """Which ResourceQuota lacks room for the gang's requests."""
    for quota, name, hard, used in _limits(quotas):
        if name in gang and used + gang[name] > hard:
            return (
                f"ResourceQuota {quota} allows {describe_amount(name, hard)}: "
                f"{format_amount(name, used)} in use, {format_amount(name, gang[name])} asked"
            )
    return ""


def quota_room(quotas: Iterable[Object]) -> Resources:
    """How much more may be requested, of each resource that has a limit."""
    room: dict[str, int] = {}
    for _, name, hard, used in _limits(quotas):
        room[name] = min(hard - used, room.get(name, hard))
    return room


def _limits(quotas: Iterable[Object]) -> Iterator[tuple[str, str, int, int]]:
    """Yields a quota's name, a resource, its limit and its use. A quota with scopes may not apply.

    A pod's limit is at least its request, so a quota on limits bounds requests too.
    """
    for quota in quotas:
        spec, status = quota.get("spec") or {}, quota.get("status") or {}
        if spec.get("scopes") or spec.get("scopeSelector"):
            continue
        for key, limit in (status.get("hard") or {}).items():
            name = key.removeprefix("requests.").removeprefix("limits.").removeprefix("count/")
            hard, used = (
                saturated_amount(name, each) for each in (limit, (status.get("used") or {}).get(key, 0))
            )
            yield quota["metadata"]["name"], name, hard, used
