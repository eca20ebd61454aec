"""Finds the queues that were deleted in the audit log, and gives their past back to those that were above them."""

from typing import Any
from uuid import uuid4

from django.db import migrations


def recover(apps: Any, schema_editor: Any) -> None:
    queues = apps.get_model("queues", "Queue").objects.values_list("name", "manifest")
    parents = {name: manifest["spec"].get("parent") for name, manifest in queues}
    entries = list(apps.get_model("accounts", "AuditEntry").objects.filter(kind="Queue").order_by("id"))
    present, deleted = set(parents), []
    for entry in entries:
        parents[entry.name] = (entry.after or entry.before)["spec"].get("parent")
        if entry.action == "delete":
            above: list[Any] = []
            while (
                parent := parents.get(above[-1] if above else entry.name)
            ) in parents and parent not in above:
                above.append(parent)
            deleted.append((entry.name, entry.at, above))
            for _, _, holders in deleted:
                holders[:] = [each for each in holders if each != entry.name]
    for name, at, holders in deleted:
        holders = [each for each in holders if each in present]
        past = apps.get_model("queues", "PastQueue").objects.create(name=name, deleted_at=at, holders=holders)
        buckets = apps.get_model("reports", "Bucket").objects.filter(queue=name, start__lte=at.timestamp())
        buckets.update(queue=f"~{past.pk}")
        for model in ("JobTemplate", "Schedule"):
            rows = apps.get_model("batchyard_jobflow", model).objects.filter(queue=name, created_at__lt=at)
            rows.update(queue=holders[0] if holders else "")
    apps.get_model("queues", "Revision").objects.update(value=uuid4())


class Migration(migrations.Migration):
    dependencies = [
        ("queues", "0004_past_queues"),
        ("accounts", "0002_audit_log"),
        ("reports", "0001_initial"),
        ("batchyard_jobflow", "0002_history_index"),
    ]
    operations = [migrations.RunPython(recover)]
