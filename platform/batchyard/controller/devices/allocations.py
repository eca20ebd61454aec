"""The scheduler's choice of devices, as a ResourceClaim says it."""

from collections.abc import Mapping
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from batchyard.cluster.interface import Object
from batchyard_scheduler.model.devices import DeviceUse, Uses
from batchyard_scheduler.model.dra import options_of
from batchyard_scheduler.model.selectors import NODE_NAME_FIELD, Requirement


def spec_for(uses: Uses) -> Object:
    """The claim that Batchyard makes for a share, or for whole devices."""
    requests: dict[str, Object] = {}
    for use in uses:
        exactly = requests.setdefault(use.request, {"deviceClassName": use.device_class, "count": 0})
        exactly["count"] += 1
        exactly |= {"capacity": {"requests": _capacity(use)}} if use.capacity else {}
    return {"devices": {"requests": [{"name": name, "exactly": each} for name, each in requests.items()]}}


def allocation_for(claim: Object, uses: Uses, node: str, classes: Mapping[str, Object]) -> Object:
    """`classes` has the DeviceClasses of the uses, whose configuration goes with the devices."""
    devices = claim["spec"].get("devices") or {}
    options = {
        name: each for request in devices.get("requests") or () for name, each in options_of(request).items()
    }
    met = {use.request: use.device_class for use in uses}
    names = {*met, *(each.partition("/")[0] for each in met)}
    config = [
        each | {"source": "FromClass", "requests": [request]}
        for request, name in met.items()
        for each in classes[name]["spec"].get("config") or ()
    ]
    config += [
        each | {"source": "FromClaim"}
        for each in devices.get("config") or ()
        if not each.get("requests") or names.intersection(each["requests"])
    ]
    results = [_result(claim, use, options.get(use.request, {})) for use in uses]
    return {"devices": {"results": results, "config": config}} | _node_selector(uses, node)


def _result(claim: Object, use: DeviceUse, option: Mapping[str, Any]) -> Object:
    driver, _, rest = use.device.partition("/")
    pool, _, name = rest.rpartition("/")
    result: Object = {"request": use.request, "driver": driver, "pool": pool, "device": name}
    result |= {"adminAccess": True} if use.is_admin else {}
    result |= {"tolerations": option["tolerations"]} if option.get("tolerations") else {}
    if use.capacity:
        share = uuid5(NAMESPACE_URL, f"{claim['metadata']['uid']} {use.request} {use.device}")
        result |= {"consumedCapacity": _capacity(use), "shareID": str(share)}
    return result


def _capacity(use: DeviceUse) -> dict[str, str]:
    return {name: f"{amount}m" if amount % 1000 else str(amount // 1000) for name, amount in use.capacity}


def _node_selector(uses: Uses, node: str) -> Object:
    if any(each.reach is None for each in uses):
        rules = [Requirement(NODE_NAME_FIELD, "In", (node,), is_field=True)]
    elif not (rules := list(dict.fromkeys(each for use in uses for each in use.reach or ()))):
        return {}
    term: dict[str, list[Object]] = {}
    for key, operator, values, is_field in rules:
        rule = {"key": key, "operator": operator, "values": list(values)}
        term.setdefault("matchFields" if is_field else "matchExpressions", []).append(rule)
    return {"nodeSelector": {"nodeSelectorTerms": [term]}}
