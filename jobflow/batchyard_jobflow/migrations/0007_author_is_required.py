"""Apart from the rows' change, since PostgreSQL alters no table that has constraint checks pending."""

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("batchyard_jobflow", "0006_stored_authors")]

    operations = [
        migrations.AlterField(
            model_name="jobtemplate",
            name="author",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
            ),
        ),
    ]
