"""What a Group or a QueueRole must be in itself. Whether its users exist is known only when it is stored."""

from typing import get_args

from batchyard.config.login import GROUP_NAME, GROUP_NAME_RULE
from batchyard.manifests.field import Field, show
from batchyard.manifests.kinds import API_VERSION
from batchyard.manifests.metadata import dns_subdomain, read_metadata
from batchyard.queues.admission import queue_name
from batchyard.teams.spec import GroupManifest, QueueRoleManifest, RoleName

MAX_NAMES = 5000  # in one list
_LONGEST_USERNAME = 150


def default_role_name(queue: str, role: str) -> str:
    """The name of the QueueRole that holds the roles which were given without a manifest."""
    return f"{queue}:{role}"


def admit_group(manifest: Field) -> GroupManifest:
    metadata = manifest.only("apiVersion", "kind", "metadata", "spec", "status")["metadata"]
    return {
        "apiVersion": API_VERSION,
        "kind": "Group",
        "metadata": read_metadata(metadata, _group_name(metadata["name"])),
        "spec": {"members": sorted(set(map(_username, _names(manifest["spec"].only("members")["members"]))))},
    }


def admit_queue_role(manifest: Field) -> QueueRoleManifest:
    metadata = manifest.only("apiVersion", "kind", "metadata", "spec", "status")["metadata"]
    spec = manifest["spec"].required().only("queue", "role", "users", "groups")
    queue, role = queue_name(spec["queue"]), spec["role"].required().choice(get_args(RoleName))
    if ":" not in (name := metadata["name"].text()):
        dns_subdomain(metadata["name"])
    elif name != default_role_name(queue, role):
        metadata["name"].fail(f"must have no colon, or else be {default_role_name(queue, role)}")
    return {
        "apiVersion": API_VERSION,
        "kind": "QueueRole",
        "metadata": read_metadata(metadata, name),
        "spec": {
            "queue": queue,
            "role": role,
            "users": sorted(set(map(_username, _names(spec["users"])))),
            "groups": sorted(set(map(_group_name, _names(spec["groups"])))),
        },
    }


def _names(field: Field) -> list[Field]:
    if len(names := field.items()) > MAX_NAMES:
        field.fail(f"has {len(names):,} names; the limit is {MAX_NAMES:,}")
    return names


def _group_name(field: Field) -> str:
    if not GROUP_NAME.fullmatch(field.required().text()):
        field.fail(f"must be {GROUP_NAME_RULE}")
    return field.text()


def _username(field: Field) -> str:
    name = field.required().text()
    if len(name) > _LONGEST_USERNAME or not name.isprintable() or " " in name or "," in name:
        field.fail(f"{show(name)} is not a user's name; give each name as an item of the list")
    return name
