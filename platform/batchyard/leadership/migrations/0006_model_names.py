"""New names in Python only. Tables and columns keep theirs."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("control", "0005_object_faults")]
    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Inquiry", "Query"),
                migrations.AlterModelTable("query", "control_inquiry"),
            ]
        )
    ]
