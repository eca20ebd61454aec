"""ConfigMaps that belong to a job. One that is sent beside a job is copied into its `spec.configMaps`."""

import re
from base64 import b64decode
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

from batchyard.manifests.field import Field, nearest, show
from batchyard.manifests.metadata import dns_subdomain, read_metadata
from batchyard.manifests.model import JobConfigMap
from batchyard.manifests.pod_template import check_unique_names
from batchyard_client.manifest_files import MAX_BYTES

MAX_CONFIG_MAPS = 20  # of one job
MAX_CONFIG_BYTES = 256 * 1024  # of one job, whose spec the scheduler reads at every change
_MAX_COPIED_BYTES = 4 * MAX_BYTES  # in one request
_LONGEST_NAME = 150  # its name in the cluster has the job's name and id in front

_KEY = re.compile(r"(?!\.\.|\.$)[-._a-zA-Z0-9]{1,253}")
_REFERENCE_KEYS = ("configMap", "configMapRef", "configMapKeyRef")
_SEND_WITH_KUBECTL = (
    "To create it under its own name, put it in a file of its own and run `kubectl apply -f FILE`"
)


def references_to_config_maps(value: Any) -> Iterator[dict[str, Any]]:
    """The mappings that name a ConfigMap, in volumes, projected volumes, `env` and `envFrom`."""
    return (each.value for each in _references(Field(value)))


def read_config_maps(spec: Field) -> list[JobConfigMap]:
    """A job's `configMaps`, which must have the keys that its pods need of them."""
    written = spec["configMaps"].items()
    if not written:
        return []
    if len(written) > MAX_CONFIG_MAPS:
        spec["configMaps"].fail(f"has {len(written)} ConfigMaps; the limit for a job is {MAX_CONFIG_MAPS}")
    found = [_read_content(each.only("name", "data", "binaryData"), each["name"]) for each in written]
    check_unique_names([each["name"] for each in written], "ConfigMap")
    _check_size(spec["configMaps"], sum(map(_size, found)))
    keys = {each["name"]: [*each["data"], *each.get("binaryData", ())] for each in found}
    for reference in _references(spec["tasks"]):
        name = reference["name"].text()
        for key in (each["key"] for each in (reference, *reference["items"].items())):
            if name in keys and key and key.text() not in keys[name] and not reference["optional"].value:
                key.fail(f"ConfigMap {name} has no key {show(key.text())}{nearest(key.text(), keys[name])}")
    return found


def fold_config_maps(origins: Sequence[Field]) -> list[Field]:
    """The other manifests, in each of which a job has a copy of the ConfigMaps that it uses."""
    beside = _Beside([each for each in origins if _is_config_map(each)])
    others = [each for each in origins if not _is_config_map(each)]
    if not beside.by_name:
        return others
    others = [each.holding(deepcopy(each.value)) for each in others]
    jobs = [(each, *job) for each in others if isinstance(each.value, dict) for job in _job_specs(each)]
    for manifest, spec, takes_references in jobs:
        for name in dict.fromkeys(each["name"].text() for each in _references(spec["tasks"])):
            if config_map := beside.meant_by(manifest, name):
                beside.copy(config_map, spec, takes_references)
    for config_map in beside.unused():
        place = config_map["metadata"]["name"]
        message = f"no job that is sent with ConfigMap {place.text()} mounts it"
        if len(jobs) != 1 or not _share_namespace(config_map, jobs[0][0]):
            place.fail(f"{message}. {_SEND_WITH_KUBECTL}")
        beside.copy(config_map, *jobs[0][1:])
        message += f", so it is created for the only job, under another name. {_SEND_WITH_KUBECTL}"
        jobs[0][0].document.warnings.append(place.problem(message))
    return others


class _Beside:
    """The ConfigMaps of one request."""

    def __init__(self, origins: list[Field]) -> None:
        self.by_name: dict[str, list[Field]] = {}
        self._contents = {id(each): _read_manifest(each) for each in origins}
        self._used: set[int] = set()
        self._room = _MAX_COPIED_BYTES
        for each in origins:
            self.by_name.setdefault(each["metadata"]["name"].text(), []).append(each)

    def meant_by(self, manifest: Field, name: str) -> Field | None:
        """Of several with the name, it is the one in the manifest's own file."""
        found = [each for each in self.by_name.get(name, ()) if _share_namespace(each, manifest)]
        found = [each for each in found if each.document.source == manifest.document.source] or found
        if len(found) > 1:
            found[1]["metadata"]["name"].fail(f"ConfigMap {name} is given twice")
        return found[0] if found else None

    def copy(self, config_map: Field, spec: Field, takes_references: bool) -> None:
        content = self._contents[id(config_map)].copy()
        self._used.add(id(config_map))
        self._room -= _size(content)
        if self._room < 0:
            config_map["data"].fail(
                f"the jobs' copies of their ConfigMaps come to more than {_MAX_COPIED_BYTES // 2**20} MiB. "
                + _SEND_WITH_KUBECTL
            )
        if takes_references:
            content["data"] = {key: text.replace("${{", "$${{") for key, text in content["data"].items()}
        spec.value["configMaps"] = [*(each.value for each in spec["configMaps"].items()), content]

    def unused(self) -> list[Field]:
        return [each for named in self.by_name.values() for each in named if id(each) not in self._used]


def _is_config_map(origin: Field) -> bool:
    return isinstance(origin.value, dict) and origin.value.get("kind") == "ConfigMap"


def _share_namespace(*manifests: Field) -> bool:
    """One that names no namespace goes with any."""
    return len({each["metadata"]["namespace"].text() for each in manifests} - {""}) <= 1


def _job_specs(manifest: Field) -> list[tuple[Field, bool]]:
    """Each job's spec in the manifest, and whether `${{ }}` is a reference there."""

    def of_flow(flow: Field) -> list[tuple[Field, bool]]:
        steps = (flow["flows"] or flow["steps"]).items()
        return [(step["job"] or step["patch"]["jobSpec"], True) for step in steps]

    spec = manifest["spec"]
    match manifest["kind"].value:
        case "Job" | "JobTemplate" as kind:
            found = [(spec, kind == "JobTemplate")]
        case "JobFlow":
            found = of_flow(spec)
        case "CronJob":
            found = [(spec["jobTemplate"]["spec"], False), *of_flow(spec["flowTemplate"]["spec"])]
        case _:
            found = []
    return [each for each in found if isinstance(each[0].value, dict)]


def _references(field: Field) -> Iterator[Field]:
    return (each for _, each in field.mappings_under(_REFERENCE_KEYS))


def _read_manifest(origin: Field) -> JobConfigMap:
    origin.only("apiVersion", "kind", "metadata", "data", "binaryData", "immutable")
    origin["apiVersion"].required().choice(("v1",))
    content = _read_content(origin, origin["metadata"]["name"])
    read_metadata(origin["metadata"], content["name"])
    _check_size(origin["data"], _size(content))
    return content


def _read_content(field: Field, name: Field) -> JobConfigMap:
    content: JobConfigMap = {
        "name": dns_subdomain(name, longest=_LONGEST_NAME),
        "data": _read_entries(field["data"]),
    }
    if binary := _read_entries(field["binaryData"]):
        content["binaryData"] = binary
    for key, text in binary.items():
        if key in content["data"]:
            field["binaryData"][key].fail("is a key of data too")
        try:
            b64decode(text.replace("\n", ""), validate=True)
        except ValueError:
            field["binaryData"][key].fail("is not base64")
    return content


def _read_entries(field: Field) -> dict[str, str]:
    for key, entry in field.entries():
        if not _KEY.fullmatch(key):
            entry.fail(f"{show(key)} is not a valid key: use at most 253 letters, digits, '-', '_' and '.'")
    return {key: entry.text() for key, entry in field.entries()}


def _size(content: JobConfigMap) -> int:
    entries = content["data"] | content.get("binaryData", {})
    return sum(len(key) + len(text.encode()) for key, text in entries.items())


def _check_size(place: Field, size: int) -> None:
    if size > MAX_CONFIG_BYTES:
        place.fail(
            f"has {size:,} bytes; a job's ConfigMaps may hold {MAX_CONFIG_BYTES // 1024} KiB in all. "
            + _SEND_WITH_KUBECTL
        )
