"""The Services, ConfigMaps, Secrets, NetworkPolicies and claims that go with a job's pods.

Most are named after the job, so a new job of the same name takes them over, and the old one's
clean-up deletes only what still carries its own id. A claim is taken over with its contents.
"""

import asyncio
from collections.abc import Iterable
from copy import deepcopy
from hashlib import blake2b

import orjson
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from batchyard.cluster.interface import Cluster, ClusterError, Object
from batchyard.cluster.marks import INSTALLATION_LABEL, JOB_ID_LABEL, JOB_LABEL, SSH_KEYS_ANNOTATION

_DIGEST = "batchyard.io/digest"


def digest_of(content: object) -> str:
    return blake2b(orjson.dumps(content, option=orjson.OPT_SORT_KEYS), digest_size=12).hexdigest()


async def ensure(cluster: Cluster, wanted: Object) -> None:
    """One try. A race with another writer is a 409, which is worth another."""
    manifest = deepcopy(wanted)
    annotations = manifest["metadata"].setdefault("annotations", {})
    annotations[_DIGEST] = digest_of(wanted)
    found = await _find(cluster, manifest)
    # A claim's name holds a job's id, so only that job and its successors ask for it.
    is_claim = manifest["kind"] == "PersistentVolumeClaim"
    marks = (INSTALLATION_LABEL,) if is_claim else (INSTALLATION_LABEL, JOB_LABEL)
    if found and not _has_labels(found, manifest, marks):
        raise ClusterError(
            403, f"a {manifest['kind']} named {manifest['metadata']['name']} exists, and is not its own"
        )
    if found and not _has_labels(found, manifest, (JOB_ID_LABEL,)):
        if found["metadata"]["labels"].get(JOB_ID_LABEL, "") > manifest["metadata"]["labels"][JOB_ID_LABEL]:
            raise ClusterError(403, f"{manifest['kind']} {manifest['metadata']['name']} is a newer job's")
        if is_claim:
            del manifest["spec"]  # it may have been resized since
        else:
            await _delete(cluster, manifest, found)
            found = None
    if found is None:
        if SSH_KEYS_ANNOTATION in annotations:
            manifest["stringData"] |= await asyncio.to_thread(_ssh_keys)
        await cluster.write_object("POST", manifest)
    elif found["metadata"].get("annotations", {}).get(_DIGEST) != annotations[_DIGEST]:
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
