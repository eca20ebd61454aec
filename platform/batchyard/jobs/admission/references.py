"""The Secrets, ConfigMaps and claims that a job's manifest names."""

from collections.abc import Iterator
from typing import NamedTuple

from batchyard.jobs.spec import JobManifest
from batchyard.manifests.field import Field

SECRET, CONFIG_MAP, CLAIM = "Secret", "ConfigMap", "PersistentVolumeClaim"

# By the key of a mapping anywhere in a volume, `env` or `envFrom`: its kind, and the keys that hold the name.
_NAMED_BY = {
    "secret": (SECRET, "secretName", "name"),
    "azureFile": (SECRET, "secretName"),
    "secretRef": (SECRET, "name"),
    "secretKeyRef": (SECRET, "name"),
    "nodePublishSecretRef": (SECRET, "name"),
    "configMap": (CONFIG_MAP, "name"),
    "configMapRef": (CONFIG_MAP, "name"),
    "configMapKeyRef": (CONFIG_MAP, "name"),
    "persistentVolumeClaim": (CLAIM, "claimName"),
    "dataSource": (CLAIM, "name"),  # a claim that starts as a copy of another
    "dataSourceRef": (CLAIM, "name"),
}


class Named(NamedTuple):
    kind: str
    name: str
    place: Field


def references_in(manifest: JobManifest, with_pull_secrets: bool = True) -> Iterator[Named]:
    """The objects that an admitted job names, without its own ConfigMaps and what its plugins add."""
    own = {(CONFIG_MAP, each["name"]) for each in manifest["spec"].get("configMaps", ())}
    named = _named_in(Field(manifest)["spec"], with_pull_secrets)
    return (each for each in named if (each.kind, each.name) not in own)


def _named_in(spec: Field, with_pull_secrets: bool) -> Iterator[Named]:
    for volume in spec["volumes"].items():
        if claim := volume["volumeClaimName"]:
            yield Named(CLAIM, claim.text(), claim)
        yield from _within(volume["volumeClaim"])
    for pod in (task["template"]["spec"] for task in spec["tasks"].items()):
        yield from _within(pod["volumes"])
        for container in pod["initContainers"].items() + pod["containers"].items():
            yield from _within(container["env"])
            yield from _within(container["envFrom"])
        for secret in pod["imagePullSecrets"].items() if with_pull_secrets else ():
            yield Named(SECRET, secret["name"].text(), secret["name"])


def _within(field: Field) -> Iterator[Named]:
    for key, found in field.mappings_under(_NAMED_BY):
        kind, *keys = _NAMED_BY[key]
        yield from (Named(kind, found.value[each], found[each]) for each in keys if found.value.get(each))
