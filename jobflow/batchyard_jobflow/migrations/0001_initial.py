import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Flow",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=63)),
                ("namespace", models.CharField(max_length=63)),
                ("queue", models.CharField(db_index=True, max_length=63)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("parent", models.CharField(db_index=True, default="", max_length=64)),
                ("digest", models.CharField(max_length=64)),
                ("idempotency_key", models.CharField(max_length=255, null=True)),
                ("aborts_on_failure", models.BooleanField()),
                ("deletes_jobs", models.BooleanField()),
                ("phase", models.CharField(default="Pending", max_length=16)),
                ("message", models.TextField(default="")),
                ("halt", models.CharField(default="", max_length=8)),
                ("counts", models.JSONField()),
                ("due_at", models.DateTimeField(db_index=True, null=True)),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="JobTemplate",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=63)),
                ("namespace", models.CharField(max_length=63)),
                ("queue", models.CharField(db_index=True, max_length=63)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("manifest", models.JSONField()),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
            options={
                "verbose_name": "template",
            },
        ),
        migrations.CreateModel(
            name="Paper",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.CharField(max_length=80)),
                ("content", models.JSONField()),
                (
                    "flow",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="papers",
                        to="batchyard_jobflow.flow",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Schedule",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=63)),
                ("namespace", models.CharField(max_length=63)),
                ("queue", models.CharField(db_index=True, max_length=63)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("manifest", models.JSONField()),
                ("message", models.TextField(default="")),
                ("handled_until", models.DateTimeField(auto_now_add=True)),
                ("last_scheduled_at", models.DateTimeField(null=True)),
                ("last_succeeded_at", models.DateTimeField(null=True)),
                ("due_at", models.DateTimeField(db_index=True, null=True)),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
            options={
                "verbose_name": "cronjob",
            },
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("phase", models.CharField(default="Pending", max_length=16)),
                ("message", models.TextField(default="")),
                ("outputs", models.JSONField(default=dict)),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("name", models.CharField(max_length=63)),
                ("definition", models.JSONField()),
                ("dependents", models.JSONField()),
                ("awaited", models.IntegerField(null=True)),
                ("unmet", models.CharField(default="", max_length=63)),
                ("culprit", models.CharField(default="", max_length=63)),
                ("is_untaken", models.BooleanField(default=False)),
                ("open_items", models.IntegerField(default=0)),
                (
                    "flow",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="%(class)ss",
                        to="batchyard_jobflow.flow",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Item",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("phase", models.CharField(default="Pending", max_length=16)),
                ("message", models.TextField(default="")),
                ("outputs", models.JSONField(default=dict)),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("index", models.IntegerField()),
                ("value", models.JSONField(null=True)),
                ("is_held", models.BooleanField(default=False)),
                ("job", models.UUIDField(null=True, unique=True)),
                ("jobs", models.JSONField(default=list)),
                ("retries", models.IntegerField(default=0)),
                ("has_timed_out", models.BooleanField(default=False)),
                ("start_at", models.DateTimeField(null=True)),
                ("deadline", models.DateTimeField(null=True)),
                (
                    "flow",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="%(class)ss",
                        to="batchyard_jobflow.flow",
                    ),
                ),
                (
                    "step",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="items",
                        to="batchyard_jobflow.step",
                    ),
                ),
            ],
        ),
        migrations.AddIndex(
            model_name="flow",
            index=models.Index(fields=["name", "id"], name="flow_by_name"),
        ),
        migrations.AddIndex(
            model_name="flow",
            index=models.Index(fields=["phase", "id"], name="flow_by_phase"),
        ),
        migrations.AddConstraint(
            model_name="flow",
            constraint=models.UniqueConstraint(
                condition=models.Q(("finished_at__isnull", True)),
                fields=("name", "namespace"),
                name="flow_name_in_use",
            ),
        ),
        migrations.AddConstraint(
            model_name="flow",
            constraint=models.UniqueConstraint(fields=("owner", "idempotency_key"), name="flow_key"),
        ),
        migrations.AddConstraint(
            model_name="jobtemplate",
            constraint=models.UniqueConstraint(fields=("name", "namespace"), name="template_name"),
        ),
        migrations.AddConstraint(
            model_name="paper",
            constraint=models.UniqueConstraint(fields=("flow", "key"), name="paper_key"),
        ),
        migrations.AddConstraint(
            model_name="schedule",
            constraint=models.UniqueConstraint(fields=("name", "namespace"), name="schedule_name"),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(fields=["flow", "awaited", "id"], name="step_ready"),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.UniqueConstraint(fields=("flow", "name"), name="step_name"),
        ),
        migrations.AddIndex(
            model_name="item",
            index=models.Index(fields=["flow", "start_at"], name="item_to_start"),
        ),
        migrations.AddIndex(
            model_name="item",
            index=models.Index(fields=["flow", "deadline"], name="item_deadline"),
        ),
        migrations.AddIndex(
            model_name="item",
            index=models.Index(fields=["step", "is_held", "index"], name="item_held"),
        ),
        migrations.AddConstraint(
            model_name="item",
            constraint=models.UniqueConstraint(fields=("step", "index"), name="item_index"),
        ),
    ]
