from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("queues", "0007_queue_roles"),
    ]

    operations = [
        migrations.CreateModel(
            name="Reservation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=253, unique=True)),
                ("manifest", models.JSONField()),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("end", models.DateTimeField(db_index=True)),
                ("within", models.CharField(default="", max_length=63)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Room",
            fields=[
                ("reservation", models.CharField(max_length=253, primary_key=True, serialize=False)),
                ("nodes", models.JSONField()),
                ("risk", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Spending",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("queue", models.CharField(max_length=63)),
                ("username", models.CharField(max_length=150)),
                ("resource", models.CharField(max_length=317)),
                ("start", models.FloatField()),
                ("end", models.FloatField()),
                ("seconds", models.FloatField(default=0)),
                ("spent_at", models.FloatField(null=True)),
                ("announced", models.CharField(default="", max_length=16)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("queue", "username", "resource"), name="one_account")
                ],
            },
        ),
    ]
