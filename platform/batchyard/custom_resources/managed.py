"""What an object manages is changed through that object only, or the two would drift apart."""

from collections.abc import Collection

from batchyard.accounts.models import User
from batchyard.core.errors import Conflict
from batchyard.custom_resources.models import CustomObject
from batchyard.custom_resources.users import username_for


def object_of(kind: str, target: object) -> CustomObject | None:
    """The object behind a job, flow, template or schedule, by id, or behind a queue or class, by name."""
    return objects_of(kind, [str(target)]).get(str(target))


def objects_of(kind: str, targets: Collection[str]) -> dict[str, CustomObject]:
    found = CustomObject.objects.filter(kind=kind, target__in=targets, is_served=True).defer("applied")
    return {each.target: each for each in found}


def check_unmanaged(user: User, kind: str, target: object) -> None:
    """Call it in the transaction of an edit or a deletion. An edit calls off a deletion that is waiting."""
    record = CustomObject.objects.filter(kind=kind, target=str(target)).first()
    if record is None or user.username == username_for(record.namespace):
        return
    if record.is_deleted:
        record.delete()
    elif record.is_served:
        raise managed_by(record)


def managed_by(record: CustomObject) -> Conflict:
    return Conflict(
        f"{record.kind} {record.name} is managed by an object in Kubernetes; change or delete that instead, "
        f"as with `kubectl edit {record.kubectl_arguments}`"
    )
