from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0015_devices"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="revision",
            field=models.BigIntegerField(db_default=0),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(
                    ("deleted_at__isnull", True),
                    ("finished_at__isnull", True),
                    models.Q(("source", ""), _negated=True),
                ),
                fields=["id"],
                name="job_adopted",
            ),
        ),
    ]
