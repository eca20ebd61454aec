"""Stored pods get a cause from why they were deleted, unless they had already ended by themselves."""

from typing import Any

from django.db import migrations, models
from django.db.models import F, Q

CAUSES = {
    "TakenBack": "a pod that was placed with it was refused",
    "Evicted": "evicted by the scheduler",
    "Restarted": "the job was restarted",
    "ScaledDown": "its task was scaled down",
    "Stopped": "the job stopped",
}


def fill_causes(apps: Any, schema_editor: Any) -> None:
    pods = apps.get_model("jobs", "Pod").objects.filter(fate="")
    # A kubelet rounds its times down to the second, so the exit code of SIGTERM counts too.
    was_running = (
        ~Q(phase__in=["Succeeded", "Failed"]) | Q(finished_at__gt=F("dismissed_at")) | Q(exit_code=143)
    )
    for dismissal, cause in CAUSES.items():
        may_have_ended = dismissal in ("Restarted", "ScaledDown")
        pods.filter(was_running if may_have_ended else Q(), dismissal=dismissal).update(stop_cause=cause)


class Migration(migrations.Migration):
    dependencies = [("jobs", "0010_model_names")]
    operations = [
        migrations.AddField("pod", "stop_cause", models.TextField(db_default="")),
        migrations.RunPython(fill_causes, migrations.RunPython.noop),
    ]
