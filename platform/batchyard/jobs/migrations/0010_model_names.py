"""New names in Python only. Tables and columns keep theirs."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("jobs", "0009_references_of_other_authors"), ("queues", "0006_allow_stored_work")]
    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Notice", "OutboxEvent"),
                migrations.AlterModelTable("outboxevent", "jobs_notice"),
                migrations.RenameModel("Verdict", "Diagnosis"),
                migrations.AlterModelTable("diagnosis", "jobs_verdict"),
                migrations.RemoveIndex("job", "job_with_companions"),
                migrations.RemoveIndex("job", "job_by_verdict"),
                migrations.RenameField("job", "verdict", "diagnosis"),
                migrations.RenameField("job", "companions", "auxiliary"),
                migrations.RenameField("job", "setbacks", "bind_failures"),
                migrations.AlterField(
                    "job",
                    "diagnosis",
                    models.ForeignKey(
                        "jobs.diagnosis",
                        models.DO_NOTHING,
                        db_column="verdict_id",
                        null=True,
                        db_constraint=False,
                        db_index=False,
                    ),
                ),
                migrations.AlterField(
                    "job", "auxiliary", models.CharField(max_length=8, db_column="companions")
                ),
                migrations.AlterField("job", "bind_failures", models.IntegerField(db_column="setbacks")),
                migrations.AddIndex(
                    "job",
                    models.Index(
                        fields=["id"], condition=~models.Q(auxiliary=""), name="job_with_companions"
                    ),
                ),
                migrations.AddIndex(
                    "job",
                    models.Index(
                        fields=["diagnosis"],
                        condition=models.Q(diagnosis__isnull=False),
                        name="job_by_verdict",
                    ),
                ),
            ]
        )
    ]
