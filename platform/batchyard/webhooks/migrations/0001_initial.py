from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    operations = [
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("webhook", models.CharField(max_length=63)),
                ("event", models.CharField(max_length=32)),
                ("body", models.TextField()),
                ("created_at", models.DateTimeField()),
                ("state", models.CharField(db_default="Pending", max_length=16)),
                ("attempts", models.IntegerField(db_default=0)),
                ("error", models.TextField(db_default="")),
                ("attempted_at", models.DateTimeField(null=True)),
                ("due_at", models.DateTimeField(null=True)),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("due_at__isnull", False)),
                        fields=["webhook", "due_at", "id"],
                        name="delivery_due",
                    ),
                    models.Index(fields=["state", "id"], name="delivery_by_state"),
                ],
            },
        ),
    ]
