"""Writes allocations into ResourceClaims before their pods are bound, and takes them out again."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

from django.conf import settings

from batchyard.cluster.interface import Cluster, ClusterError, Object, PodRef
from batchyard.cluster.kinds import DRA
from batchyard.cluster.labels import INSTALLATION_LABEL
from batchyard.cluster.observed import ENDED
from batchyard.cluster.throttle import Retrier
from batchyard.controller.devices.allocations import allocation_for, spec_for
from batchyard.controller.devices.locks import Locks
from batchyard.jobs.pods.devices import claim_name, container_requests
from batchyard_scheduler.model.devices import EXTENDED, SHARE, Uses
from batchyard_scheduler.model.dra import ALLOCATED_BY, MADE_FOR, PodClaim, ResourceClaim

T = TypeVar("T")

# Kubernetes' own: with it, the controller manager too frees the devices once the claim's pods have ended.
_FINALIZER = "resource.kubernetes.io/delete-protection"
_FOR_EXTENDED = "resource.kubernetes.io/extended-resource-claim"
_MERGE = "application/merge-patch+json"


class _Wanted(NamedTuple):
    name: str
    uses: Uses
    made_for: str = ""  # if Batchyard makes the claim: its pod's name, or its shared GPU's
    template: str = ""


class Claims:
    def __init__(self, cluster: Cluster, retrier: Retrier, installation: str) -> None:
        self._cluster, self._retrier, self._installation = cluster, retrier, installation
        self._lock = Locks()

    async def allocate(self, pod: Object, node: str, entries: tuple[PodClaim, ...], uses: Uses) -> None:
        """The pod exists, and has no node yet. `entries` are as its template has them."""
        ref = PodRef(pod["metadata"]["namespace"], pod["metadata"]["name"])
        written = {
            each["name"]: each.get("resourceClaimName") for each in pod["spec"].get("resourceClaims", ())
        }
        by_entry = {each.name: tuple(use for use in uses if use.claim == each.name) for each in entries}
        claims: dict[str, _Wanted] = {}
        for name, claim, template in entries:
            if claim:  # two entries may name one claim, and the first has its devices
                claims.setdefault(claim, _Wanted(claim, by_entry[name]))
            elif made := written[name]:
                claims[made] = _Wanted(made, by_entry[name], ref.name, template)
            else:
                made = await self._retry(partial(self._generated_name, ref, name))
                claims[made] = _Wanted(made, by_entry[name])
        for name in (SHARE, EXTENDED):
            if own := tuple(each for each in uses if each.claim == name and each.device_class):
                made = written.get(name) or claim_name(ref.name, name)
                claims[made] = _Wanted(made, own, own[0].device if own[0].shared_claim else ref.name)
        for wanted in claims.values():
            async with self._lock((ref.namespace, wanted.name)):
                await self._retry(partial(self._reserve, pod, node, wanted))
        if EXTENDED not in written and (requests := list(container_requests(pod["spec"], uses))):
            mappings = [{"containerName": a, "resourceName": b, "requestName": c} for a, b, c, _ in requests]
            status = {"resourceClaimName": claim_name(ref.name, EXTENDED), "requestMappings": mappings}
            path = f"/api/v1/namespaces/{ref.namespace}/pods/{ref.name}/status"
            patch = {"status": {"extendedResourceClaimStatus": status}}
            await self._retry(partial(self._cluster.request, "PATCH", path, patch, _MERGE))

    async def release(self, namespace: str, name: str, is_placed: bool) -> None:
        """Tries once. Unless a pod is placed on its devices, only a pod that has a node keeps the claim."""
        async with self._lock((namespace, name)):
            with suppress(ClusterError):
                await self._retrier.retry(partial(self._release, namespace, name, is_placed), 0)

    async def _retry(self, call: Callable[[], Awaitable[T]]) -> T:
        try:
            return await self._retrier.retry(call, settings.BIND_TIMEOUT_SECONDS)
        except ClusterError as error:  # the claim may be mended, so the job must not fail for good
            raise ClusterError(403, f"its devices could not be allocated: {error}") from None

    async def _generated_name(self, pod: PodRef, entry: str) -> str:
        """Another operator's pod gets the claim of a template from the controller manager."""
        for each in (await self._cluster.get_pod(pod))["status"].get("resourceClaimStatuses") or ():
            if each["name"] == entry and "resourceClaimName" in each:
                return str(each["resourceClaimName"])
        raise ClusterError(408, f"the controller manager has made no claim for {entry}")

    async def _reserve(self, pod: Object, node: str, wanted: _Wanted) -> None:
        metadata = pod["metadata"]
        path, claim = _path(metadata["namespace"], wanted.name), await self._find_or_create(pod, wanted)
        found, status = ResourceClaim.from_manifest(claim), claim.get("status") or {}
        if found.is_deleted:
            raise ClusterError(409, f"ResourceClaim {wanted.name} is being deleted")
        if found.made_for != wanted.made_for:
            raise ClusterError(403, f"the name {wanted.name} is taken by another ResourceClaim")
        if found.devices is None:
            if found.allocated_by != self._installation or _FINALIZER not in claim["metadata"].get(
                "finalizers", ()
            ):
                claim = await self._mark(path, claim, is_ours=True)
            names = {each.device_class for each in wanted.uses}
            classes = {
                each: await self._cluster.request("GET", f"{DRA}/deviceclasses/{each}") for each in names
            }
            status["allocation"] = allocation_for(claim, wanted.uses, node, classes)
        elif sorted(each.device for each in found.devices) != sorted(each.device for each in wanted.uses):
            if found.allocated_by == self._installation and await self._release(
                metadata["namespace"], wanted.name, False
            ):
                raise ClusterError(
                    409, f"ResourceClaim {wanted.name} had the devices of an earlier placement"
                )
            raise ClusterError(403, f"ResourceClaim {wanted.name} has been given other devices meanwhile")
        elif (metadata["name"], metadata["uid"]) in found.consumers:
            return
        others = [each for each in status.get("reservedFor") or () if each["uid"] != metadata["uid"]]
        status["reservedFor"] = [
            *others,
            {"resource": "pods", "name": metadata["name"], "uid": metadata["uid"]},
        ]
        await self._cluster.request("PUT", f"{path}/status", claim | {"status": status})

    async def _find_or_create(self, pod: Object, wanted: _Wanted) -> Object:
        namespace, name, uid = (pod["metadata"][key] for key in ("namespace", "name", "uid"))
        try:
            return await self._cluster.request("GET", _path(namespace, wanted.name))
        except ClusterError as error:
            if error.status != 404 or not wanted.made_for:
                raise
        written: Object = {"spec": spec_for(wanted.uses)}
        if wanted.template:
            path = f"{DRA}/namespaces/{namespace}/resourceclaimtemplates/{wanted.template}"
            written = (await self._cluster.request("GET", path))["spec"]
        metadata = written.get("metadata") or {}
        notes = {ALLOCATED_BY: self._installation, MADE_FOR: wanted.made_for}
        if (
            wanted.uses
            and wanted.uses[0].claim == EXTENDED
            and not any(each["name"] == EXTENDED for each in pod["spec"].get("resourceClaims", ()))
        ):
            notes[_FOR_EXTENDED] = "true"
        owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid, "controller": True}
        own = {
            "name": wanted.name,
            "labels": (metadata.get("labels") or {}) | {INSTALLATION_LABEL: self._installation},
            "annotations": (metadata.get("annotations") or {}) | notes,
            "finalizers": [_FINALIZER],
            "ownerReferences": [owner] if wanted.made_for == name else [],
        }
        return await self._cluster.request(
            "POST", _path(namespace), {"metadata": own, "spec": written["spec"]}
        )

    async def _release(self, namespace: str, name: str, is_placed: bool) -> bool:
        path = _path(namespace, name)
        claim = await self._cluster.request("GET", path)
        found = ResourceClaim.from_manifest(claim)
        if found.allocated_by != self._installation:
            return False
        for consumer, uid in found.consumers:
            pod = await self._cluster.find_object("Pod", namespace, consumer)
            is_alive = pod and pod["metadata"]["uid"] == uid and pod["status"].get("phase") not in ENDED
            if pod and is_alive and (is_placed or pod["spec"].get("nodeName")):
                if not (is_placed or found.made_for):  # it now counts as another scheduler's
                    await self._cluster.request(
                        "PATCH", path, {"metadata": {"annotations": {ALLOCATED_BY: None}}}, _MERGE
                    )
                return False
        if found.devices is not None:
            claim = await self._cluster.request("PUT", f"{path}/status", claim | {"status": {}})
        if not found.made_for or _FINALIZER in claim["metadata"].get("finalizers", ()):
            claim = await self._mark(path, claim, is_ours=False)
        if found.made_for and not found.is_deleted:
            version = {key: claim["metadata"][key] for key in ("uid", "resourceVersion")}
            await self._cluster.request("DELETE", path, {"preconditions": version})
        return True

    async def _mark(self, path: str, claim: Object, is_ours: bool) -> Object:
        """A claim that Batchyard made keeps its mark, so that it is deleted whatever fails."""
        metadata = claim["metadata"]
        is_marked = is_ours or MADE_FOR in (metadata.get("annotations") or ())
        patch = {
            "resourceVersion": metadata["resourceVersion"],
            "annotations": {ALLOCATED_BY: self._installation if is_marked else None},
            "finalizers": [each for each in metadata.get("finalizers", ()) if each != _FINALIZER]
            + [_FINALIZER] * is_ours,
        }
        return await self._cluster.request("PATCH", path, {"metadata": patch}, _MERGE)


def _path(namespace: str, name: str = "") -> str:
    return f"{DRA}/namespaces/{namespace}/resourceclaims/{name}".rstrip("/")
