"""Creates and deletes auxiliary resources: a job's Services, ConfigMaps, Secrets, policies and claims.

Most are named after the job, so a new job of the same name takes them over, and the old one's
clean-up deletes only what still carries its own id. A claim is taken over with its contents.
"""

import asyncio
import logging
import math
import time
from collections.abc import Iterable
from copy import deepcopy
from functools import partial
from hashlib import blake2b
from uuid import UUID

import orjson
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from django.conf import settings

from batchyard.cluster.interface import Cluster, ClusterError, Object
from batchyard.cluster.labels import INSTALLATION_LABEL, JOB_ID_LABEL, JOB_LABEL, SSH_KEYS_ANNOTATION
from batchyard.cluster.throttle import Retrier, keep_trying
from batchyard.cluster.user_secrets import SOURCES_ANNOTATION, read_stored, without_values
from batchyard.controller.informer.events import AuxiliaryDeleted, EventQueue
from batchyard.jobs.state import Auxiliary

_DIGEST = "batchyard.io/digest"


def digest_of(content: object) -> str:
    return blake2b(orjson.dumps(content, option=orjson.OPT_SORT_KEYS), digest_size=12).hexdigest()


async def ensure(cluster: Cluster, wanted: Object) -> None:
    """Creates or updates the object, in one try. A race with another writer raises a 409."""
    manifest = deepcopy(wanted)
    annotations = manifest["metadata"].setdefault("annotations", {})
    annotations[_DIGEST] = digest_of(wanted)
    if SOURCES_ANNOTATION not in annotations:
        await _write(cluster, manifest)
        return
    stored = await read_stored(cluster, settings.SECRET_NAMESPACE, annotations[SOURCES_ANNOTATION].split(","))
    manifest["data"] = {key: value for each in stored for key, value in each.get("data", {}).items()}
    # By versions, since a digest of the values would let a reader of the annotation test guesses at them.
    annotations[_DIGEST] = digest_of([wanted, *(each["metadata"]["resourceVersion"] for each in stored)])
    try:
        await _write(cluster, manifest)
    except ClusterError as error:
        raise without_values(error, manifest["data"]) from None


async def _write(cluster: Cluster, manifest: Object) -> None:
    annotations = manifest["metadata"]["annotations"]
    found = await _find(cluster, manifest)
    # A claim's name holds a job's id, so only that job and its successors ask for it.
    is_claim = manifest["kind"] == "PersistentVolumeClaim"
    labels = (INSTALLATION_LABEL,) if is_claim else (INSTALLATION_LABEL, JOB_LABEL)
    if found and not _has_labels(found, manifest, labels):
        raise ClusterError(
            403, f"a {manifest['kind']} named {manifest['metadata']['name']} exists, and is not its own"
        )
    if found and not _has_labels(found, manifest, (JOB_ID_LABEL,)):
        if found["metadata"]["labels"].get(JOB_ID_LABEL, "") > manifest["metadata"]["labels"][JOB_ID_LABEL]:
            raise ClusterError(403, f"{manifest['kind']} {manifest['metadata']['name']} is a newer job's")
        if is_claim:
            del manifest["spec"]  # the claim may have been resized since
        else:
            await _delete(cluster, manifest, found)
            found = None
    if found is None:
        if SSH_KEYS_ANNOTATION in annotations:
            manifest["stringData"] |= await asyncio.to_thread(_ssh_keys)
        await cluster.write_object("POST", manifest)
    elif found["metadata"].get("annotations", {}).get(_DIGEST) != annotations[_DIGEST]:
        if SOURCES_ANNOTATION in annotations:  # in a merge patch, a null removes a variable
            manifest["data"] = dict.fromkeys(found.get("data", ())) | manifest["data"]
        await cluster.write_object("PATCH", manifest)


async def remove(cluster: Cluster, manifest: Object) -> None:
    found = await _find(cluster, manifest)
    if found and _has_labels(found, manifest, (INSTALLATION_LABEL, JOB_ID_LABEL)):
        await _delete(cluster, manifest, found)


async def _find(cluster: Cluster, manifest: Object) -> Object | None:
    return await cluster.find_object(
        manifest["kind"], manifest["metadata"]["namespace"], manifest["metadata"]["name"]
    )


async def _delete(cluster: Cluster, manifest: Object, found: Object) -> None:
    try:
        await cluster.delete_object(manifest, found["metadata"]["uid"])
    except ClusterError as error:
        if error.status != 404:
            raise


def _has_labels(found: Object, wanted: Object, keys: Iterable[str]) -> bool:
    labels = found["metadata"].get("labels") or {}
    return all(labels.get(key) == wanted["metadata"]["labels"][key] for key in keys)


def _is_changeable(wanted: Object) -> bool:
    """A claim that somebody has deleted must be made again, and a user's secret may have a new value."""
    annotations = wanted["metadata"].get("annotations", ())
    return wanted["kind"] == "PersistentVolumeClaim" or SOURCES_ANNOTATION in annotations


def _ssh_keys() -> dict[str, str]:
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    private = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    public = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    return {
        "id_rsa": private.decode(),
        **dict.fromkeys(("id_rsa.pub", "authorized_keys"), public.decode() + "\n"),
    }


logger = logging.getLogger(__name__)

_CHANGEABLE_TRUSTED_SECONDS = 1.0


class AuxiliaryWriter:
    def __init__(self, cluster: Cluster, retrier: Retrier, events: EventQueue) -> None:
        self._cluster = cluster
        self._retrier = retrier
        self._events = events
        self._latest: dict[UUID, tuple[str, asyncio.Task[ClusterError | None], float]] = {}

    async def ensure(self, job: UUID, digest: str, objects: list[Object]) -> ClusterError | None:
        """All the pods of a gang wait for one piece of work."""
        known, task, good_until = self._latest.get(job, ("", None, 0.0))
        is_old = time.monotonic() > good_until
        if task is None or known != digest or (task.done() and (task.result() or is_old)):
            task = asyncio.create_task(self._ensure(objects, after=task))
            seconds = _CHANGEABLE_TRUSTED_SECONDS if any(map(_is_changeable, objects)) else math.inf
            self._latest[job] = digest, task, time.monotonic() + seconds
        return await asyncio.shield(task)

    async def clear(self, job: UUID, objects: list[Object], left: Auxiliary) -> None:
        if latest := self._latest.pop(job, None):
            await latest[1]
        for each in objects:
            await self._retrier.retry(partial(remove, self._cluster, each), math.inf, keep_trying)
        self._events.post(AuxiliaryDeleted(job, left), urgent=False)

    def close(self) -> None:
        for _, task, _ in self._latest.values():
            task.cancel()

    async def _ensure(
        self, objects: list[Object], after: asyncio.Task[ClusterError | None] | None
    ) -> ClusterError | None:
        if after:
            await after
        try:
            for each in objects:
                await self._retrier.retry(partial(ensure, self._cluster, each), settings.BIND_TIMEOUT_SECONDS)
        except ClusterError as error:
            return error
        except Exception as error:  # the task is kept, and would raise it again at every later try
            logger.exception("a job's auxiliary resources cannot be made")
            return ClusterError(0, f"its auxiliary resources cannot be made: {error!r}")
        return None
