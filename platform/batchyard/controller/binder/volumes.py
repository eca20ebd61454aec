"""Binds a pod's claims before the pod starts: reads storage objects, chooses volumes, awaits the binding."""

import asyncio
import math
import time
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

from django.conf import settings

from batchyard.cluster.interface import Cluster, ClusterError, Kind, Object
from batchyard.cluster.kinds import KINDS
from batchyard.cluster.throttle import Retrier
from batchyard.core.backoff import backoff
from batchyard_scheduler.framework.plugin import Binding, BuiltIn
from batchyard_scheduler.model.storage import (
    MADE_FOR,
    NOT_PROVISIONED,
    SELECTED_NODE,
    ClaimRequest,
    StorageClass,
    Volume,
    VolumeClaim,
    made_for,
    with_default_class,
)
from batchyard_scheduler.model.volumes import pod_volumes

_TRY_SECONDS = 10.0
_ACCESS_SECONDS = 30.0


@dataclass
class _SharedRead:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    asked_at: float = -math.inf
    answer: Object | None = None


class StorageApi:
    """Reads storage objects from the API server, not from the cache. A gang's pods share their reads."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._retrier = Retrier(self._cluster.throttle, 16)
        self._reads: WeakValueDictionary[str, _SharedRead] = WeakValueDictionary()
        self._access: dict[Kind, tuple[float, bool]] = {}

    async def can_list(self, kind: Kind) -> bool:
        """If not, the scheduler does not see such objects either."""
        until, allowed = self._access.get(kind, (-math.inf, False))
        if until < time.monotonic():
            try:
                allowed = await self.get(f"{KINDS[kind].path}?limit=1") is not None
            except ClusterError as error:
                if error.status != 403:
                    raise
                allowed = False
            self._access[kind] = time.monotonic() + _ACCESS_SECONDS, allowed
        return allowed

    async def get(self, path: str) -> Object | None:
        """Returns the object, or None. Callers share reads, but no answer is older than this call."""
        since, shared = time.monotonic(), self._reads.setdefault(path, _SharedRead())
        async with shared.lock:
            if shared.asked_at < since:
                asked_at = time.monotonic()
                try:
                    ask = partial(self._cluster.request, "GET", path)
                    shared.answer = await self._retrier.retry(ask, _TRY_SECONDS)
                except ClusterError as error:
                    if error.status != 404:
                        raise
                    shared.answer = None
                shared.asked_at = asked_at
            return shared.answer

    async def all_of(self, kind: Kind) -> dict[str, Object]:
        listing = await self.get(KINDS[kind].path) or {}
        return {each["metadata"]["name"]: each for each in listing.get("items") or ()}

    async def change(self, path: str, seen: Object, annotations: dict[str, str], **spec: Object) -> bool:
        """Patches the object. Returns False if it has changed since it was seen."""
        metadata = {"resourceVersion": seen["metadata"]["resourceVersion"], "annotations": annotations}
        patch = {"metadata": metadata, "spec": spec}
        write = partial(self._cluster.request, "PATCH", path, patch, "application/merge-patch+json")
        try:
            await self._retrier.retry(
                write, _TRY_SECONDS, lambda each: each.is_transient and each.status != 409
            )
        except ClusterError as error:
            if error.status not in (404, 409):
                raise
            return False
        return True


_ASSUME_SECONDS = 60.0


class VolumeChoice:
    """A volume that was chosen looks free until the cluster has bound it, so choices are remembered."""

    def __init__(self) -> None:
        self._assumed: dict[str, tuple[str, float]] = {}  # by the volume's uid: to which claim, until when

    def choose(
        self, name: str, claim: VolumeClaim, volumes: Iterable[Object], node_labels: Mapping[str, str]
    ) -> Object | None:
        """The one that is the claim's already, or else the smallest that suits the claim and the node."""
        now, offers = time.monotonic(), []
        self._assumed = {uid: assumed for uid, assumed in self._assumed.items() if assumed[1] > now}
        for manifest in volumes:
            holder = manifest["spec"].get("claimRef")
            if holder and f"{holder.get('namespace')}/{holder.get('name')}" != name:
                continue
            volume = Volume.from_manifest(manifest)
            assumed_for, _ = self._assumed.get(manifest["metadata"]["uid"], ("", now))
            is_on_offer = volume.is_on_offer_to(claim.request)
            if volume.is_kept_for(name, claim) or (is_on_offer and assumed_for == name):
                return manifest
            if is_on_offer and not assumed_for and volume.reaches(node_labels):
                offers.append((volume.size, manifest["metadata"]["name"], manifest))
        if not offers:
            return None
        *_, chosen = min(offers)
        self._assumed[chosen["metadata"]["uid"]] = name, now + _ASSUME_SECONDS
        return chosen


_NEEDED = ("persistentvolumeclaims", "persistentvolumes", "storageclasses")
_VOLUMES = KINDS["persistentvolumes"].path
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_PATIENCE = 0.9  # of the binder's own time limit, which would not name the claim


class VolumeBinder(BuiltIn):
    name = "volume-binder"

    def __init__(self, cluster: Cluster) -> None:
        self._api = StorageApi(cluster)
        self._choice = VolumeChoice()
        self._in_progress: set[str] = set()

    async def pre_bind(self, binding: Binding) -> None:
        volumes = pod_volumes(binding.pod["spec"], binding.pod["metadata"]["name"])
        claims = [each.claim for each in volumes if each.claim]
        if claims and all([await self._api.can_list(kind) for kind in _NEEDED]):
            await _Preparation(self._api, self._choice, self._in_progress, binding).run(claims)


class _Preparation:
    """Prepares one pod's claims. Every step can be repeated, also by another pod with the same claim."""

    def __init__(
        self, api: StorageApi, choice: VolumeChoice, in_progress: set[str], binding: Binding
    ) -> None:
        self._api = api
        self._choice = choice
        self._in_progress = in_progress  # the claims that some pod is preparing at this moment
        self._binding = binding
        self._metadata = metadata = binding.pod["metadata"]
        self._sources = binding.pod["spec"]["volumes"]
        self._ephemeral = {
            f"{metadata['name']}-{each['name']}": each for each in self._sources if each.get("ephemeral")
        }
        self._provisioning: set[str] = set()
        self._reserved: set[str] = set()  # the claims that an existing volume names

    async def run(self, claims: list[str]) -> None:
        tries, seconds = 0, settings.BIND_TIMEOUT_SECONDS * _PATIENCE
        unmade: list[str] = []
        try:
            async with asyncio.timeout(seconds):
                unmade = [name for name in claims if await self._comes_with_pod(name)]
                waiting = [name for name in claims if name not in unmade]
                while waiting := [name for name in waiting if not await self._advance(name)]:
                    claims = waiting
                    await asyncio.sleep(backoff(tries, _FIRST_PAUSE, _LONGEST_PAUSE))
                    tries += 1
        except TimeoutError:
            raise _refusal(claims[0], f"was not bound within {seconds:.0f} s") from None
        templates = {self._ephemeral[name]["name"]: await self._bound_template(name) for name in unmade}
        # The job's other pods share the list and its entries.
        self._binding.pod["spec"]["volumes"] = [templates.get(each["name"], each) for each in self._sources]

    async def _comes_with_pod(self, name: str) -> bool:
        is_new = name in self._ephemeral and "uid" not in self._metadata
        return is_new and await self._api.get(self._path(name)) is None

    async def _advance(self, name: str) -> bool:
        """Whether the claim is ready for the pod."""
        if (manifest := await self._api.get(self._path(name))) is None:
            if name in self._ephemeral:
                return False
            raise _refusal(name, "does not exist")
        claim = VolumeClaim.from_manifest(manifest)
        if trouble := claim.trouble or self._belongs_to_another(name, manifest):
            raise _refusal(name, trouble)
        if claim.is_bound:
            await self._check_reach(name, claim)
        elif claim.selected_node:
            self._provisioning.add(name)
        elif name in self._provisioning:  # a provisioner gives up by taking the annotation off
            raise _refusal(name, NOT_PROVISIONED)
        elif (
            not (claim.volume or name in self._reserved) and (key := self._key(name)) not in self._in_progress
        ):
            self._in_progress.add(key)
            try:
                await self._ask_for_volume(name, claim, manifest)
            finally:
                self._in_progress.discard(key)
        return claim.is_bound

    def _belongs_to_another(self, name: str, claim: Object) -> str:
        owners = [each["name"] for each in claim["metadata"].get("ownerReferences") or ()]
        is_foreign = name in self._ephemeral and self._metadata["name"] not in owners
        return "was not made for this pod" if is_foreign else ""

    async def _check_reach(self, name: str, claim: VolumeClaim) -> None:
        """The claim may have been bound only after the node was chosen."""
        if (manifest := await self._api.get(f"{_VOLUMES}/{claim.volume}")) is None:
            raise _refusal(name, f"is bound to the volume {claim.volume}, which does not exist")
        volume = Volume.from_manifest(manifest)
        if volume.affinity is not None or volume.zones:
            labels = await self._node_labels()
            if not (volume.reaches(labels) and volume.is_in_zone_of(labels)):
                raise _refusal(name, f"is bound to the volume {claim.volume}, which that node cannot reach")

    async def _ask_for_volume(self, name: str, claim: VolumeClaim, manifest: Object) -> None:
        storage_class = (await self._classes()).get(claim.request.storage_class or "")
        if not (storage_class and storage_class.waits_for_pod):
            return
        volume = await self._existing_volume(name, claim, storage_class)
        if volume is None:
            if await self._api.change(self._path(name), manifest, {SELECTED_NODE: self._binding.node}):
                self._provisioning.add(name)
        elif "claimRef" in volume["spec"] or await self._reserve(volume, name, claim):
            self._reserved.add(name)

    async def _reserve(self, volume: Object, name: str, claim: VolumeClaim) -> bool:
        holder = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "name": name, "uid": claim.uid}
        return await self._api.change(
            f"{_VOLUMES}/{volume['metadata']['name']}",
            volume,
            {"pv.kubernetes.io/bound-by-controller": "yes"},
            claimRef=holder | {"namespace": self._metadata["namespace"]},
        )

    async def _bound_template(self, name: str) -> Object:
        """An ephemeral volume's claim is made from its template once the pod exists, with its node set.

        No scheduler looks at such a pod, so the template itself has to name the volume or the node.
        """
        source: Object = deepcopy(self._ephemeral[name])
        template, classes = source["ephemeral"]["volumeClaimTemplate"], await self._classes()
        request = with_default_class(ClaimRequest.from_manifest(template), classes)
        annotations = template.setdefault("metadata", {}).setdefault("annotations", {})
        annotations[MADE_FOR] = made_for(self._binding.job_id, self._binding.node, source["name"])
        if not template["spec"].get("volumeName"):
            storage_class = classes.get(request.storage_class or "", StorageClass())
            if volume := await self._existing_volume(name, VolumeClaim(request), storage_class):
                template["spec"]["volumeName"] = volume["metadata"]["name"]
            else:
                annotations[SELECTED_NODE] = self._binding.node
        return source

    async def _existing_volume(self, name: str, claim: VolumeClaim, kind: StorageClass) -> Object | None:
        """Returns an existing volume for the claim, or None if one must be provisioned."""
        labels, volumes = await self._node_labels(), await self._api.all_of("persistentvolumes")
        volume = self._choice.choose(self._key(name), claim, volumes.values(), labels)
        if volume is None and not kind.provisions_for(labels):
            raise _refusal(name, "can get no volume on that node")
        return volume

    async def _classes(self) -> dict[str, StorageClass]:
        classes = await self._api.all_of("storageclasses")
        return {name: StorageClass.from_manifest(each) for name, each in classes.items()}

    async def _node_labels(self) -> Mapping[str, str]:
        if (node := await self._api.get(f"{KINDS['nodes'].path}/{self._binding.node}")) is None:
            raise ClusterError(404, f"the node {self._binding.node} is gone")
        return node["metadata"].get("labels") or {}

    def _key(self, name: str) -> str:
        return f"{self._metadata['namespace']}/{name}"

    def _path(self, name: str) -> str:
        return f"/api/v1/namespaces/{self._metadata['namespace']}/persistentvolumeclaims/{name}"


def _refusal(claim: str, trouble: str) -> ClusterError:
    return ClusterError(409, f"PersistentVolumeClaim {claim} {trouble}")
