import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("jobs", "0002_parents_and_outputs"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Capacity",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("states", models.JSONField(default=dict)),
                ("resources", models.JSONField(default=dict)),
                ("groupings", models.JSONField(default=list)),
            ],
        ),
        migrations.CreateModel(
            name="Clock",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.BigIntegerField(default=0)),
                ("complete_at", models.BigIntegerField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Node",
            fields=[
                ("id", models.CharField(max_length=253, primary_key=True, serialize=False)),
                ("state", models.CharField(max_length=16)),
                ("gpu", models.BigIntegerField()),
                ("cpu", models.BigIntegerField()),
                ("memory", models.BigIntegerField()),
                ("gpu_taken", models.BigIntegerField()),
                ("cpu_taken", models.BigIntegerField()),
                ("memory_taken", models.BigIntegerField()),
                ("allocatable", models.JSONField()),
                ("used", models.JSONField()),
                ("others", models.JSONField()),
                ("taints", models.JSONField()),
                ("labels", models.JSONField()),
            ],
        ),
        migrations.CreateModel(
            name="Bucket",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("queue", models.CharField(max_length=63)),
                ("username", models.CharField(max_length=150)),
                ("gpu", models.BigIntegerField()),
                ("cpu", models.BigIntegerField()),
                ("memory", models.BigIntegerField()),
                ("grain", models.IntegerField()),
                ("start", models.BigIntegerField()),
                (
                    "owner",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("grain", "start", "queue", "owner"), name="one_bucket")
                ],
            },
        ),
        migrations.CreateModel(
            name="Meter",
            fields=[
                ("queue", models.CharField(max_length=63)),
                ("username", models.CharField(max_length=150)),
                ("gpu", models.BigIntegerField()),
                ("cpu", models.BigIntegerField()),
                ("memory", models.BigIntegerField()),
                (
                    "pod",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to="jobs.pod",
                    ),
                ),
                ("state", models.SmallIntegerField()),
                (
                    "owner",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(condition=models.Q(("state__lt", 2)), fields=["state"], name="meter_open")
                ],
            },
        ),
    ]
