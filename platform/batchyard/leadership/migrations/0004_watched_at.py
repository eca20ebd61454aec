from datetime import UTC, datetime
from typing import Any

from django.db import migrations, models


def from_usage_clock(apps: Any, schema_editor: Any) -> None:
    """Usage is rolled up only while a leader sees the cluster, so its clock stopped when the last one did."""
    if at := apps.get_model("reports", "Clock").objects.values_list("at", flat=True).first():
        apps.get_model("control", "Lease").objects.update(watched_at=datetime.fromtimestamp(at, UTC))


class Migration(migrations.Migration):
    dependencies = [("control", "0003_totals"), ("reports", "0001_initial")]

    operations = [
        migrations.AddField("lease", "watched_at", models.DateTimeField(null=True)),
        migrations.RunPython(from_usage_clock, migrations.RunPython.noop),
    ]
