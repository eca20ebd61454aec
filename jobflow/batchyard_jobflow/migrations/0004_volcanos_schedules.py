"""A stored CronJob had lost its apiVersion, which now decides what its schedule means."""

import re
from datetime import UTC, datetime
from typing import Any

from django.db import migrations
from django.utils import timezone


def was_volcanos(spec: dict[str, Any]) -> bool:
    """Admission marked the job of Volcano's kind so, and never left it a `maxRetry` of 0 or one on a task."""
    job = spec.get("jobTemplate", {}).get("spec", {})
    return bool(
        job.get("schedulerName") == "volcano"
        and job["maxRetry"]
        and not any("maxRetry" in task for task in job["tasks"])
    )


def restore_api_versions(apps: Any, schema_editor: Any) -> None:
    now = timezone.now()
    for schedule in apps.get_model("batchyard_jobflow", "Schedule").objects.all():
        if was_volcanos(schedule.manifest["spec"]):
            schedule.manifest["apiVersion"] = "batch.volcano.sh/v1alpha1"
            if schedule.due_at and schedule.due_at > now:  # its next time may be another now
                schedule.due_at = datetime(1970, 1, 1, tzinfo=UTC)
                if not re.search("UTC (waits for|cannot start yet)", schedule.message):  # no run is owed
                    schedule.handled_until = now
            schedule.save()


class Migration(migrations.Migration):
    dependencies = [("batchyard_jobflow", "0003_faults")]

    operations = [migrations.RunPython(restore_api_versions, migrations.RunPython.noop)]
