"""A job's `code` and `artifacts`, and where they are in its pods."""

import posixpath
import re
from collections.abc import Sequence
from operator import itemgetter
from pathlib import PurePosixPath
from typing import Any

from batchyard.jobs.spec import JobCode, JobSpec
from batchyard.manifests.field import Field, show

DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
WORKING_FOLDER = "/batchyard/work"
MAX_ARTIFACT_PATHS = 20

_COMMIT = re.compile(r"[0-9a-f]{7,64}")
_LIKE_A_FILE = re.compile(r".\.[A-Za-z][A-Za-z0-9]*$")
_LONGEST_PATH = 250
_RESERVED = ("batchyard-code", "batchyard-artifacts", "batchyard-files")  # as in `cluster.helpers`
# An empty folder mounted here would hide what the container needs to run.
_SYSTEM = re.compile(r"/(usr|var|batchyard|(proc|sys|dev|etc|bin|sbin|lib|lib64)(/.*)?)?")


def read_files(spec: Field, result: JobSpec) -> None:
    """Adds `code` and `artifacts` to the admitted spec, whose tasks and volumes have been read."""
    if spec["code"]:
        result["code"] = read_code(spec["code"])
    written = {_read_path(each): each for each in spec["artifacts"].items()}
    if len(written) > MAX_ARTIFACT_PATHS:
        spec["artifacts"].fail(f"has {len(written)} paths; the limit is {MAX_ARTIFACT_PATHS}")
    if written:
        result["artifacts"] = list(written)
    _check_names(written)
    for field, task in zip(spec["tasks"].items(), result["tasks"], strict=True):
        _check_pod(field["template"]["spec"], task["template"]["spec"], result, written)


def artifact_name(path: str) -> str:
    """Its path in a download. That of the whole working folder is empty."""
    return "" if path == "." else path.strip("/")


def working_folder(pod_spec: dict[str, Any], has_code: bool, paths: Sequence[str]) -> str | None:
    """Where Batchyard mounts a working folder, if the pod needs one. No pod can tell its image's own."""
    own = pod_spec["containers"][0].get("workingDir")
    if has_code:
        return _absolute(own or WORKING_FOLDER)
    return WORKING_FOLDER if not own and not all(map(posixpath.isabs, paths)) else None


def artifact_places(pod_spec: dict[str, Any], has_code: bool, paths: Sequence[str]) -> dict[str, str]:
    """Each artifact's absolute path in the pod's first container."""
    start = working_folder(pod_spec, has_code, paths) or pod_spec["containers"][0].get("workingDir", "/")
    return {path: _absolute(posixpath.join(start, path)) for path in paths}


def folder_to_mount(place: str) -> str:
    """Only what is in a volume outlasts its container, so an artifact that is in none gets one here."""
    return "/tmp" if PurePosixPath(place).is_relative_to("/tmp") else place


def _absolute(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))


def read_code(field: Field) -> JobCode:
    if isinstance(field.value, str):
        field.fail("must be a mapping with a digest; `batchyard apply --code FOLDER` fills it in")
    digest, commit = field.only("digest", "commit", "dirty")["digest"].required(), field["commit"]
    if not DIGEST.fullmatch(digest.text()):
        digest.fail(f"must be sha256: and 64 hexadecimal digits, not {show(digest.text())}")
    code: JobCode = {"digest": digest.text()}
    if commit.text():
        if not _COMMIT.fullmatch(commit.text()):
            commit.fail(f"must be the id of a git commit, not {show(commit.text())}")
        code["commit"] = commit.text()
    if field["dirty"].boolean():
        code["dirty"] = True
    return code


def _read_path(field: Field) -> str:
    """A final slash is kept, since it says that a name such as `run.v2` is a folder's."""
    text = field.required().text()
    parts = [each for each in text.split("/") if each not in ("", ".")]
    if len(text) > _LONGEST_PATH or not text.isprintable():
        field.fail(f"must be at most {_LONGEST_PATH} printable characters")
    if ".." in parts or text.startswith("~"):
        field.fail(f"{show(text)} must be inside the working folder, or absolute, and have no '..' or '~'")
    if "*" in text or "?" in text:
        field.fail(f"{show(text)} is a pattern; name a file or a folder")
    path = "/" * text.startswith("/") + "/".join(parts) or "."
    return path + "/" * (text.endswith("/") and bool(_LIKE_A_FILE.search(path)))


def _check_names(written: dict[str, Field]) -> None:
    for path in filter(posixpath.isabs, written):
        for other in (each for each in written if not posixpath.isabs(each)):
            first, second = sorted(PurePosixPath(artifact_name(each)).parts for each in (path, other))
            if second[: len(first)] == first:
                written[path].fail(f"{path} and {other} would overlap in a download; name both the same way")


def _check_pod(field: Field, pod: dict[str, Any], job: JobSpec, written: dict[str, Field]) -> None:
    for group in ("initContainers", "containers", "volumes"):
        for each in field[group].items():
            if each["name"].value in _RESERVED:
                each["name"].fail("is a name that Batchyard uses for code and artifacts")
    if not (written or "code" in job):
        return
    mounts = [*pod["containers"][0].get("volumeMounts", ()), *job["volumes"]]
    mounted = [_absolute(each["mountPath"]) for each in mounts]
    if folder := working_folder(pod, "code" in job, list(written)):
        if folder in mounted or _SYSTEM.fullmatch(folder):
            field["containers"].items()[0]["workingDir"].fail(
                f"the working folder is mounted here, and would hide {folder}; choose another folder"
            )
        mounted.append(folder)
    for path, place in sorted(artifact_places(pod, "code" in job, list(written)).items(), key=itemgetter(1)):
        if any(PurePosixPath(place).is_relative_to(each) for each in mounted):
            continue
        if _SYSTEM.fullmatch(place) or ":" in place:
            written[path].fail(f"{place} is in no volume, and an empty folder cannot be mounted there")
        if folder_to_mount(place) == place and _LIKE_A_FILE.search(path):
            written[path].fail(
                f"{place} is in no volume, so it would be an empty folder, but it looks like a file; "
                "name its folder, or end it with a slash"
            )
        mounted.append(folder_to_mount(place))
