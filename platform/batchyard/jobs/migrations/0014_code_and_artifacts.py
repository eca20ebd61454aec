import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0013_dependencies"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Snapshot",
            fields=[
                ("digest", models.CharField(max_length=71, primary_key=True, serialize=False)),
                ("key", models.CharField(max_length=64)),
                ("files", models.IntegerField()),
                ("size", models.BigIntegerField()),
                ("archive_size", models.BigIntegerField()),
                ("used_at", models.DateTimeField(db_index=True)),
            ],
        ),
        migrations.CreateModel(
            name="Artifacts",
            fields=[
                (
                    "pod",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to="jobs.pod",
                    ),
                ),
                ("key", models.CharField(default="", max_length=100)),
                ("is_final", models.BooleanField(default=False)),
                ("files", models.IntegerField(default=0)),
                ("size", models.BigIntegerField(default=0)),
                ("problem", models.TextField(default="")),
                ("has_loss", models.BooleanField(default=False)),
                ("job", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="jobs.job")),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("is_final", False)), fields=["job"], name="artifacts_open"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Upload",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=100)),
                ("sent_at", models.DateTimeField()),
                (
                    "snapshot",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="jobs.snapshot"),
                ),
                (
                    "user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("user", "snapshot"), name="upload_once")],
            },
        ),
    ]
