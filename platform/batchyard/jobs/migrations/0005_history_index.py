from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("jobs", "0004_more_indexes")]

    operations = [
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("deleted_at__isnull", True), ("finished_at__isnull", False)),
                fields=["finished_at"],
                name="job_in_history",
            ),
        ),
    ]
