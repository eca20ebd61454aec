from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0008_mentions"),
    ]

    operations = [
        migrations.AddField(
            model_name="reference",
            name="has_other_authors",
            field=models.BooleanField(db_default=False),
        ),
    ]
