from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("control", "0004_watched_at")]

    operations = [migrations.AddField("installation", "object_faults", models.JSONField(db_default=[]))]
