"""Names, labels and annotations, by Kubernetes' rules."""

import random
import re
from typing import cast

from batchyard.manifests.field import Field, show
from batchyard.manifests.model import ObjectMeta, TemplateMeta

MAX_LABEL = 63
MAX_ANNOTATION_BYTES = 256 * 1024

_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_DNS_LABEL = re.compile(_LABEL)
_DNS_SUBDOMAIN = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")
_NAME_PART = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_NAME_RULE = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
# What an API server adds. `kubectl get -o yaml` prints it, and it asks for nothing.
_SERVER_FIELDS = (
    "creationTimestamp", "deletionGracePeriodSeconds", "deletionTimestamp", "finalizers", "generateName",
    "generation", "managedFields", "ownerReferences", "resourceVersion", "selfLink", "uid",
)  # fmt: skip
_SUFFIX_LETTERS, _SUFFIX_LENGTH = "bcdfghjklmnpqrstvwxz2456789", 5  # as an API server generates names
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def dns_label(field: Field, default: str = "") -> str:
    return _name(field, default, _DNS_LABEL, MAX_LABEL, "lower-case letters, digits and '-'")


def dns_subdomain(field: Field, default: str = "", longest: int = 253) -> str:
    return _name(field, default, _DNS_SUBDOMAIN, longest, "lower-case letters, digits, '-' and '.'")


def read_name(metadata: Field, room: int = MAX_LABEL) -> ObjectMeta:
    """The `name`, or else one of at most `room` characters that is made from `generateName`, and that."""
    if metadata["name"].text() or not (prefix := metadata["generateName"].text()):
        return {"name": dns_label(metadata["name"])}
    dns_label(metadata["generateName"].holding(prefix.rstrip("-") or prefix))
    stem = prefix[: max(1, room - _SUFFIX_LENGTH)]
    return {"name": with_new_suffix(stem + "x" * _SUFFIX_LENGTH), "generateName": prefix}


def with_new_suffix(generated_name: str) -> str:
    return generated_name[:-_SUFFIX_LENGTH] + "".join(random.choices(_SUFFIX_LETTERS, k=_SUFFIX_LENGTH))


def check_qualified_name(field: Field, name: str) -> None:
    """A label's key or a resource's name, such as `cpu` or `nvidia.com/gpu`."""
    prefix, slash, rest = name.rpartition("/")
    if not _NAME_PART.fullmatch(rest) or (
        slash and (len(prefix) > 253 or not _DNS_SUBDOMAIN.fullmatch(prefix))
    ):
        field.fail(f"{show(name)} is not a valid key: after an optional domain and '/', use {_NAME_RULE}")


def label_value(field: Field) -> str:
    if (text := field.text()) and not _NAME_PART.fullmatch(text):
        field.fail(f"{show(text)} is not a valid label value: use {_NAME_RULE}")
    return text


def read_labels(field: Field) -> dict[str, str]:
    for key, entry in field.entries():
        check_qualified_name(entry, key)
    return {key: label_value(entry) for key, entry in field.entries()}


def read_metadata(field: Field, name: str) -> ObjectMeta:
    """The caller reads the name and the namespace, whose rules differ by kind."""
    field.only("name", "namespace", "labels", "annotations", *_SERVER_FIELDS)
    return cast(ObjectMeta, {"name": name, **read_labels_and_annotations(field)})


def read_labels_and_annotations(field: Field) -> TemplateMeta:
    annotations = {}
    for key, entry in field["annotations"].entries():
        check_qualified_name(entry, key.lower())
        if key != _LAST_APPLIED:
            annotations[key] = entry.text()
    if sum(len(key) + len(value.encode()) for key, value in annotations.items()) > MAX_ANNOTATION_BYTES:
        field["annotations"].fail(f"are larger than the limit of {MAX_ANNOTATION_BYTES // 1024} KiB")
    found: TemplateMeta = {}
    if labels := read_labels(field["labels"]):
        found["labels"] = labels
    if annotations:
        found["annotations"] = annotations
    return found


def _name(field: Field, default: str, pattern: re.Pattern[str], longest: int, alphabet: str) -> str:
    name = field.text(default)
    if not name:
        field.fail("is required")
    if len(name) > longest:
        field.fail(f"has {len(name)} characters; the limit is {longest}")
    if not pattern.fullmatch(name):
        field.fail(f"{show(name)} is not a valid name: use {alphabet}, with a letter or digit at each end")
    return name
