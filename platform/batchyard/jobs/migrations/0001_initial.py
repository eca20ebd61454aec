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
            name="Pod",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("task", models.CharField(max_length=63)),
                ("index", models.IntegerField()),
                ("attempt", models.IntegerField()),
                ("placement", models.IntegerField()),
                ("node", models.CharField(max_length=253)),
                ("request", models.JSONField()),
                ("placed_at", models.DateTimeField()),
                (
                    "phase",
                    models.CharField(
                        choices=[
                            ("Binding", "Binding"),
                            ("Pending", "Pending"),
                            ("Running", "Running"),
                            ("Succeeded", "Succeeded"),
                            ("Failed", "Failed"),
                        ],
                        max_length=16,
                    ),
                ),
                ("uid", models.CharField(max_length=64)),
                ("exit_code", models.IntegerField(null=True)),
                ("reason", models.TextField()),
                ("message", models.TextField()),
                ("restarts", models.IntegerField()),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("fate", models.CharField(max_length=16)),
                ("dismissal", models.CharField(max_length=16)),
                ("gone", models.BooleanField()),
                ("protected_until", models.DateTimeField(null=True)),
                ("dismissed_at", models.DateTimeField(null=True)),
                ("stuck_since", models.DateTimeField(null=True)),
                ("ready", models.BooleanField()),
                ("restarted_at", models.DateTimeField(null=True)),
                ("troubled_since", models.DateTimeField(null=True)),
                ("held", models.BooleanField()),
                ("answered", models.BooleanField()),
            ],
        ),
        migrations.CreateModel(
            name="Eviction",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField()),
                ("cause", models.CharField(max_length=16)),
                ("for_job", models.UUIDField(null=True)),
                ("for_name", models.CharField(max_length=63)),
                ("message", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=63)),
                ("namespace", models.CharField(max_length=63)),
                ("queue", models.CharField(max_length=63)),
                ("labels", models.JSONField()),
                ("annotations", models.JSONField()),
                ("spec", models.JSONField()),
                ("priority", models.IntegerField()),
                ("may_evict", models.BooleanField()),
                ("submitted_at", models.DateTimeField()),
                ("digest", models.CharField(max_length=64)),
                ("idempotency_key", models.CharField(max_length=260, null=True)),
                (
                    "phase",
                    models.CharField(
                        choices=[
                            ("Pending", "Pending"),
                            ("Running", "Running"),
                            ("Restarting", "Restarting"),
                            ("Completing", "Completing"),
                            ("Completed", "Completed"),
                            ("Failed", "Failed"),
                            ("Aborting", "Aborting"),
                            ("Aborted", "Aborted"),
                            ("Terminating", "Terminating"),
                            ("Terminated", "Terminated"),
                        ],
                        max_length=16,
                    ),
                ),
                ("reason_code", models.CharField(max_length=64)),
                ("reason", models.TextField()),
                ("message", models.TextField()),
                ("exit_code", models.IntegerField(null=True)),
                ("retries", models.IntegerField()),
                ("retries_used", models.JSONField()),
                ("unblocked", models.JSONField()),
                ("companions", models.CharField(max_length=8)),
                ("is_expired", models.BooleanField()),
                ("logs_expired", models.BooleanField(db_default=False)),
                ("evictions", models.IntegerField()),
                ("placements", models.IntegerField()),
                ("setbacks", models.IntegerField()),
                ("measured", models.JSONField(null=True)),
                ("counts", models.JSONField()),
                ("nominations", models.JSONField()),
                ("permit_until", models.DateTimeField(null=True)),
                ("waiting_since", models.DateTimeField(null=True)),
                ("running_since", models.DateTimeField(null=True)),
                ("not_before", models.DateTimeField(null=True)),
                ("due_at", models.DateTimeField(null=True)),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("deleted_at", models.DateTimeField(null=True)),
                (
                    "owner",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Verdict",
            fields=[
                ("id", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("code", models.CharField(max_length=64)),
                ("message", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="BindRequest",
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
            ],
        ),
        migrations.AddField(
            model_name="pod",
            name="eviction",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                to="jobs.eviction",
            ),
        ),
        migrations.AddField(
            model_name="pod",
            name="job",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="pods", to="jobs.job"
            ),
        ),
        migrations.AddField(
            model_name="eviction",
            name="job",
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="jobs.job"),
        ),
        migrations.CreateModel(
            name="JobEvent",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField()),
                ("type", models.CharField(max_length=32)),
                ("message", models.TextField()),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="events", to="jobs.job"
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="job",
            name="verdict",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                to="jobs.verdict",
            ),
        ),
        migrations.AddIndex(
            model_name="pod",
            index=models.Index(condition=models.Q(("gone", False)), fields=["job"], name="pod_in_cluster"),
        ),
        migrations.AddIndex(
            model_name="pod",
            index=models.Index(
                condition=models.Q(("eviction__isnull", False)), fields=["eviction"], name="pod_by_eviction"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["name", "id"], name="job_by_name"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["phase", "id"], name="job_by_phase"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["queue", "id"], name="job_by_queue"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["owner", "id"], name="job_by_owner"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)), fields=["due_at", "id"], name="job_due"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("verdict__isnull", False)), fields=["verdict"], name="job_by_verdict"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("deleted_at__isnull", False)), fields=["deleted_at"], name="job_deleted"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("finished_at__isnull", False), ("logs_expired", False)),
                fields=["finished_at"],
                name="job_with_logs",
            ),
        ),
        migrations.AddConstraint(
            model_name="job",
            constraint=models.UniqueConstraint(
                condition=models.Q(("deleted_at__isnull", True), ("finished_at__isnull", True)),
                fields=("namespace", "name"),
                name="job_name_in_use",
            ),
        ),
        migrations.AddConstraint(
            model_name="job",
            constraint=models.UniqueConstraint(
                condition=models.Q(("idempotency_key__isnull", False)),
                fields=("owner", "idempotency_key"),
                name="job_key",
            ),
        ),
    ]
