from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0011_stop_causes"),
    ]

    operations = [
        migrations.AddField(
            model_name="pod",
            name="ungated_spec",
            field=models.JSONField(null=True),
        ),
    ]
