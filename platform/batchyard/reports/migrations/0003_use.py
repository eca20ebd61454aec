from typing import Any

import django.db.models.deletion
from django.db import migrations, models


def count_thousandths(apps: Any, schema_editor: Any) -> None:
    """GPUs were counted whole."""

    def scaled(amounts: dict[str, int]) -> dict[str, int]:
        return {name: amount * 1000 if name.endswith("/gpu") else amount for name, amount in amounts.items()}

    columns = {
        "Meter": ["gpu"],
        "Bucket": ["gpu", "gpu_lost"],
        "IdleHour": ["gpu"],
        "Node": ["gpu", "gpu_taken"],
    }
    for model, names in columns.items():
        apps.get_model("reports", model).objects.update(**{name: models.F(name) * 1000 for name in names})
    for node in apps.get_model("reports", "Node").objects.filter(gpu__gt=0):
        node.allocatable, node.used, node.others = map(scaled, (node.allocatable, node.used, node.others))
        node.save()
    for capacity in apps.get_model("reports", "Capacity").objects.all():
        for name, parts in capacity.resources.items():
            capacity.resources[name] = {part: scaled({name: amount})[name] for part, amount in parts.items()}
        capacity.save()


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0015_devices"),
        ("reports", "0002_bad_nodes_and_lost_time"),
    ]

    operations = [
        migrations.CreateModel(
            name="JobUse",
            fields=[
                (
                    "job",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="jobs.job",
                    ),
                ),
                ("at", models.DateTimeField(db_index=True)),
                ("latest", models.JSONField()),
                ("peaks", models.JSONField()),
                ("start", models.BigIntegerField()),
                ("step", models.IntegerField()),
                ("sums", models.JSONField()),
                ("history", models.JSONField()),
                ("idle_since", models.DateTimeField(null=True)),
                ("warned_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="NodeGpus",
            fields=[
                ("node", models.CharField(max_length=253, primary_key=True, serialize=False)),
                ("gpus", models.JSONField()),
            ],
        ),
        migrations.AddField(
            model_name="bucket",
            name="gpu_measured",
            field=models.BigIntegerField(db_default=0),
        ),
        migrations.AddField(
            model_name="bucket",
            name="gpu_used",
            field=models.BigIntegerField(db_default=0),
        ),
        migrations.RunPython(count_thousandths),
    ]
