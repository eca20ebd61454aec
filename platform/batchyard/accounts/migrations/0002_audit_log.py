from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="AuditEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField()),
                ("who", models.CharField(max_length=200)),
                ("action", models.CharField(max_length=32)),
                ("kind", models.CharField(max_length=32)),
                ("name", models.CharField(max_length=300)),
                ("queue", models.CharField(max_length=63)),
                ("before", models.JSONField(null=True)),
                ("after", models.JSONField(null=True)),
            ],
            options={
                "indexes": [
                    models.Index(fields=["queue", "id"], name="audit_by_queue"),
                    models.Index(fields=["name", "id"], name="audit_by_name"),
                    models.Index(fields=["who", "id"], name="audit_by_who"),
                ],
            },
        ),
    ]
