from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0012_ungated_pods"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="awaited",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="job",
            name="is_awaited",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddField(
            model_name="job",
            name="queued_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.CreateModel(
            name="Dependency",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("waiter", models.UUIDField(db_index=True)),
                ("waiter_kind", models.CharField(max_length=8)),
                ("target", models.UUIDField()),
                ("kind", models.CharField(max_length=8)),
                ("name", models.CharField(max_length=63)),
                ("condition", models.CharField(max_length=8)),
                ("outcome", models.CharField(max_length=16)),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("outcome", "")), fields=["target"], name="dependency_open"
                    )
                ],
            },
        ),
    ]
