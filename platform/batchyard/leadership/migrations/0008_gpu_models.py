from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("control", "0007_volcano_problem"),
    ]

    operations = [
        migrations.AddField(
            model_name="installation",
            name="gpu_models",
            field=models.JSONField(null=True),
        ),
    ]
