from typing import Any

from django.db import migrations, models


def copy_labels(apps: Any, editor: Any) -> None:
    flows, inputs = (apps.get_model("batchyard_jobflow", name).objects for name in ("Flow", "FlowInput"))
    labelled = inputs.filter(key="manifest", content__metadata__has_key="labels")
    for flow, labels in list(labelled.values_list("flow", "content__metadata__labels")):
        flows.filter(id=flow).update(labels=labels)


class Migration(migrations.Migration):
    dependencies = [
        ("batchyard_jobflow", "0013_after"),
    ]

    operations = [
        migrations.AddField(
            model_name="flow",
            name="labels",
            field=models.JSONField(default=dict),
        ),
        migrations.RunPython(copy_labels, migrations.RunPython.noop),
    ]
