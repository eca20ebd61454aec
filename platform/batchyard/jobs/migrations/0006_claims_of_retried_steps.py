from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0005_history_index"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="claim_stem",
            field=models.CharField(db_default="", max_length=80),
        ),
        migrations.AddField(
            model_name="job",
            name="pods_expired",
            field=models.BooleanField(db_default=False),
        ),
    ]
