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
    ]
