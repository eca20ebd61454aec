"""New names in Python only. Tables and columns keep theirs."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("batchyard_jobflow", "0007_author_is_required"), ("queues", "0006_allow_stored_work")]
    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Paper", "FlowInput"),
                migrations.AlterModelTable("flowinput", "batchyard_jobflow_paper"),
                migrations.AlterField(
                    "flowinput",
                    "flow",
                    models.ForeignKey(
                        "batchyard_jobflow.flow", models.CASCADE, related_name="inputs", db_index=False
                    ),
                ),
            ]
        )
    ]
