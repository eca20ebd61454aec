from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("batchyard_jobflow", "0002_history_index"),
    ]

    operations = [
        migrations.AddField(
            model_name="flow",
            name="faults",
            field=models.IntegerField(db_default=0),
        ),
        migrations.AddField(
            model_name="schedule",
            name="faults",
            field=models.IntegerField(db_default=0),
        ),
    ]
