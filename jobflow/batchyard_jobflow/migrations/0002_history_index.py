from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("batchyard_jobflow", "0001_initial")]

    operations = [
        migrations.AddIndex(
            model_name="flow",
            index=models.Index(
                condition=models.Q(("finished_at__isnull", False)),
                fields=["finished_at"],
                name="flow_in_history",
            ),
        ),
    ]
