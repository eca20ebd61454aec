"""The events that tell why a pod does not start. Its status says only `ContainerCreating` meanwhile."""

import re
from datetime import datetime
from typing import NamedTuple

from batchyard.cluster.interface import Object, PodRef

ATTACH_FAILED = "FailedAttachVolume"
FAILURES = (
    ATTACH_FAILED,
    "FailedCreatePodContainer",
    "FailedCreatePodSandBox",
    "FailedMapVolume",
    "FailedMount",
    "FailedPrepareDynamicResources",
    "NetworkNotReady",
)
ATTACHED = "SuccessfulAttachVolume"
PULLING = "Pulling"  # a kubelet pulls only once the volumes are mounted and the sandbox is up
PULL_ENDS = ("Failed", "BackOff")

# A field selector cannot say "one of these", so it leaves out the frequent others.
_FREQUENT = (
    "Scheduled",
    "FailedScheduling",
    "Pulled",
    "Created",
    "Started",
    "Killing",
    "Unhealthy",
)
SELECTOR = ",".join(("involvedObject.kind=Pod", *(f"reason!={each}" for each in _FREQUENT)))

_VOLUME = re.compile(r'volume "([^"]+)"')  # an event has no field for it
_MESSAGE_LENGTH = 2000


class StartEvent(NamedTuple):
    pod: PodRef
    uid: str
    reason: str
    message: str
    at: float  # of its last repetition
    volume: str  # if it is about an attachment


def read_start_event(event: Object) -> StartEvent | None:
    if (reason := event.get("reason")) not in (*FAILURES, ATTACHED, PULLING, *PULL_ENDS):
        return None
    about, text = event["involvedObject"], event.get("message", "").replace("\0", "")[:_MESSAGE_LENGTH]
    time = (
        (event.get("series") or {}).get("lastObservedTime")
        or event.get("lastTimestamp")
        or event.get("eventTime")
        or event["metadata"]["creationTimestamp"]
    )
    volume = _VOLUME.search(text) if reason in (ATTACH_FAILED, ATTACHED) else None
    return StartEvent(
        PodRef(about.get("namespace", ""), about.get("name", "")),
        about.get("uid", ""),
        reason,
        text,
        datetime.fromisoformat(time).timestamp(),
        volume[1] if volume else "",
    )
