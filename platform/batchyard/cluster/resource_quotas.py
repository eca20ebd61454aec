from collections.abc import Iterable

from batchyard.cluster.interface import Object
from batchyard_scheduler.model.quantity import describe_amount, format_amount, saturated_amount
from batchyard_scheduler.model.resources import Resources


def quota_shortage(quotas: Iterable[Object], gang: Resources) -> str:
    """Which ResourceQuota lacks room for the gang's requests. Those with scopes may not apply, and pass."""
    for quota in quotas:
        spec, status = quota.get("spec") or {}, quota.get("status") or {}
        if spec.get("scopes") or spec.get("scopeSelector"):
            continue
        for key, limit in (status.get("hard") or {}).items():
            name = key.removeprefix("requests.").removeprefix("count/")
            hard, used = (
                saturated_amount(name, each) for each in (limit, (status.get("used") or {}).get(key, 0))
            )
            if name in gang and used + gang[name] > hard:
                return (
                    f"ResourceQuota {quota['metadata']['name']} allows {describe_amount(name, hard)}: "
                    f"{format_amount(name, used)} in use, {format_amount(name, gang[name])} asked"
                )
    return ""
