from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("queues", "0003_keep_access"),
    ]

    operations = [
        migrations.CreateModel(
            name="PastQueue",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=63)),
                ("deleted_at", models.DateTimeField(null=True)),
                ("holders", models.JSONField()),
            ],
        ),
    ]
