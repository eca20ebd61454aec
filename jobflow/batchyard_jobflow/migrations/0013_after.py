from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("batchyard_jobflow", "0012_count_items"),
    ]

    operations = [
        migrations.AddField(
            model_name="flow",
            name="awaits",
            field=models.BooleanField(db_default=False),
        ),
    ]
