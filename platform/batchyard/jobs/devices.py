"""The devices of a pod or a nomination, as a job's rows store them."""

import json
from typing import Any

from batchyard.jobs.state import JobState, StoredDevices
from batchyard_scheduler.model.decisions import Placement
from batchyard_scheduler.model.devices import SHARE, DeviceUse, Uses
from batchyard_scheduler.model.resources import Resources, sum_of
from batchyard_scheduler.model.selectors import Requirement

_DEFAULTS = DeviceUse._field_defaults


def stored_uses(uses: Uses) -> StoredDevices:
    if not uses:
        return None
    written = [
        {key: each for key, each in use._asdict().items() if each != _DEFAULTS.get(key, "")} for use in uses
    ]
    return list(json.loads(json.dumps(written)))  # so that it equals what is loaded later


def uses_of(stored: StoredDevices) -> Uses:
    return tuple(map(_use, stored)) if stored else ()


def nomination_for(place: Placement) -> list[Any]:
    """A task and a node. A place with devices also has its request, and those."""
    return [
        place.task,
        place.node,
        *([dict(place.request), stored_uses(place.devices)] if place.devices else ()),
    ]


def with_device_amounts(observed: Resources, placed: Resources, devices: StoredDevices) -> Resources:
    """A pod's object does not say what its share or its claims count as."""
    if not devices:
        return observed
    names = {each["resource"] for each in devices if "resource" in each}
    return dict(sorted({**observed, **{name: placed[name] for name in names & placed.keys()}}.items()))


def pass_on_shared_claims(job: JobState) -> JobState:
    """A claim that a job's pods share counts with one of them. When that one ends, another takes over."""
    amounts: dict[tuple[str, str], int] = {}
    sharers = [pod for pod in job.pods.values() if pod.devices and any(map(_claim_key, pod.devices))]
    for pod in sorted(sharers, key=lambda pod: pod.holds_space):
        for use in pod.devices or ():
            if (key := _claim_key(use)) and use.get("amount"):
                amounts[key] = 0 if pod.holds_space else use["amount"]
    if not any(amounts.values()):
        return job
    job = job.copy()
    for pod in (each for each in sharers if each.holds_space):
        taken = [(use, amounts.pop(_claim_key(use) or ("", ""), 0)) for use in pod.devices or ()]
        more = [({use["resource"]: amount}, 1) for use, amount in taken if amount]
        devices = [use | {"amount": amount} if amount else use for use, amount in taken]
        job.change_pod(pod, devices=devices, request=sum_of([(pod.request, 1), *more]))
    return job


def _claim_key(use: dict[str, Any]) -> tuple[str, str] | None:
    is_named = "shared_claim" in use and use["claim"] != SHARE
    return (use["shared_claim"], use["device"]) if is_named else None


def _use(stored: dict[str, Any]) -> DeviceUse:
    use = DeviceUse(**stored)
    if not (use.capacity or use.reach is not None):
        return use
    reach = use.reach and [
        Requirement(key, test, tuple(values), flag) for key, test, values, flag in use.reach
    ]
    return use._replace(
        capacity=tuple((name, amount) for name, amount in use.capacity),
        reach=None if reach is None else tuple(reach),
    )
