from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("jobs", "0002_parents_and_outputs")]

    operations = [
        migrations.AddField(model_name="job", name="source", field=models.TextField(db_default="")),
        migrations.AddField(
            model_name="pod", name="name", field=models.CharField(db_default="", max_length=253)
        ),
    ]
