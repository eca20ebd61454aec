from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("control", "0008_gpu_models"),
    ]

    operations = [
        migrations.CreateModel(
            name="Estimate",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("as_of", models.DateTimeField()),
                ("renew_at", models.DateTimeField()),
                ("line", models.TextField()),
            ],
        ),
        migrations.RemoveField(
            model_name="query",
            name="job",
        ),
        migrations.AddField(
            model_name="lease",
            name="backend_pid",
            field=models.IntegerField(null=True),
        ),
        migrations.AddField(
            model_name="lease",
            name="commits",
            field=models.BigIntegerField(db_default=0),
        ),
        migrations.AddField(
            model_name="lease",
            name="sure_until",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="query",
            name="kind",
            field=models.CharField(db_default="snapshot", max_length=16),
        ),
    ]
