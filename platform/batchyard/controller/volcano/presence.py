"""Finds out whether Volcano itself still runs. Two controllers of one object would each start its pods."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from urllib.parse import urlencode

from django.conf import settings
from django.utils import timezone

from batchyard.cluster.interface import Cluster, Object
from batchyard.cluster.kinds import VOLCANO_LEASE

_LEASES = urlencode({"fieldSelector": f"metadata.name={VOLCANO_LEASE}"})
# Volcano's chart may run it without leader election, and so without a lease. Version 0 is read from a cache.
_PODS = urlencode({"labelSelector": "app in (volcano-controller,volcano-scheduler)", "resourceVersion": "0"})
_DEFAULT_LEASE_SECONDS = 15


async def sign_of_volcano(cluster: Cluster) -> str:
    """Empty if Volcano has stopped."""
    leases = await cluster.request("GET", f"/apis/coordination.k8s.io/v1/leases?{_LEASES}")
    pods = await cluster.request("GET", f"/api/v1/pods?{_PODS}")
    return next(signs_of_volcano(leases["items"] or [], pods["items"] or [], timezone.now()), "")


def signs_of_volcano(leases: list[Object], pods: list[Object], now: datetime) -> Iterator[str]:
    for lease in filter(_is_in_volcanos_namespace, leases):
        if _is_held(lease, now):
            yield f"Volcano's controller still holds its lease {_name_of(lease)}"
    for pod in filter(_is_in_volcanos_namespace, pods):
        if pod["status"].get("phase") == "Running":
            yield f"Volcano still runs, as the pod {_name_of(pod)}"


def _is_held(lease: Object, now: datetime) -> bool:
    spec = lease.get("spec") or {}
    renewed_at = spec.get("renewTime") or spec.get("acquireTime") or lease["metadata"]["creationTimestamp"]
    duration = timedelta(seconds=spec.get("leaseDurationSeconds") or _DEFAULT_LEASE_SECONDS)
    return bool(spec.get("holderIdentity")) and now - datetime.fromisoformat(renewed_at) < duration


def _is_in_volcanos_namespace(item: Object) -> bool:
    return not settings.VOLCANO_NAMESPACES or item["metadata"]["namespace"] in settings.VOLCANO_NAMESPACES


def _name_of(item: Object) -> str:
    return "{namespace}/{name}".format(**item["metadata"])
