from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Notice",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("parent", models.CharField(db_index=True, max_length=64)),
                ("child", models.UUIDField()),
            ],
        ),
        migrations.AddField(
            model_name="job",
            name="parent",
            field=models.CharField(db_default="", max_length=64),
        ),
        migrations.AddField(
            model_name="pod",
            name="output",
            field=models.TextField(db_default=""),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["parent", "id"], name="job_by_parent"),
        ),
    ]
