"""What an object manages is changed through that object only, or the two would drift apart."""

from batchyard.accounts.models import User
from batchyard.core.errors import Conflict
from batchyard.custom_resources.models import CustomObject
from batchyard.custom_resources.users import username_for


def object_of(kind: str, target: object) -> CustomObject | None:
    """The object behind a job, flow, template or schedule, by id, or behind a queue or class, by name."""
    return CustomObject.objects.filter(kind=kind, target=str(target), is_served=True).first()


def check_unmanaged(user: User, kind: str, target: object) -> None:
    """Call it in the transaction of an edit or a deletion. An edit calls off a deletion that is waiting."""
    record = CustomObject.objects.filter(kind=kind, target=str(target)).first()
    if record is None or user.username == username_for(record.namespace):
        return
    if record.is_deleted:
        record.delete()
    elif record.is_served:
        raise Conflict(
            f"this is managed by the {record} in Kubernetes; change or delete that instead, "
            f"as with `kubectl edit {record.kubectl_arguments}`"
        )
