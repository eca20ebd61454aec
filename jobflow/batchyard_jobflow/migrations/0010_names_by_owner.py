"""Users may each have a template or a flow of one name, so a flow records whose templates it uses."""

from itertools import groupby
from typing import Any

from django.db import migrations, models


def record_template_owners(apps: Any, schema_editor: Any) -> None:
    templates, flow_input = (
        apps.get_model("batchyard_jobflow", name) for name in ("JobTemplate", "FlowInput")
    )
    owners = {(each.namespace, each.name): each.owner_id for each in templates.objects.defer("manifest")}
    copies = flow_input.objects.filter(key__startswith="template/").order_by("flow_id")
    records = []
    for (flow_id, namespace), rows in groupby(
        copies.values_list("flow_id", "flow__namespace", "key"), key=lambda row: row[:2]
    ):
        names = (key.removeprefix("template/") for *_, key in rows)
        content = {name: owners[namespace, name] for name in names if (namespace, name) in owners}
        records.append(flow_input(flow_id=flow_id, key="templateOwners", content=content))
    flow_input.objects.bulk_create(records, batch_size=500)


def forget_template_owners(apps: Any, schema_editor: Any) -> None:
    apps.get_model("batchyard_jobflow", "FlowInput").objects.filter(key="templateOwners").delete()


class Migration(migrations.Migration):
    dependencies = [("batchyard_jobflow", "0009_suspended_steps")]

    operations = [
        migrations.RemoveConstraint("jobtemplate", "template_name"),
        migrations.AddConstraint(
            "jobtemplate",
            models.UniqueConstraint(fields=["name", "namespace", "owner"], name="template_name"),
        ),
        migrations.RemoveConstraint("flow", "flow_name_in_use"),
        migrations.AddConstraint(
            "flow",
            models.UniqueConstraint(
                fields=["name", "namespace", "owner"],
                condition=models.Q(finished_at__isnull=True),
                name="flow_name_in_use",
            ),
        ),
        migrations.RunPython(record_template_owners, forget_template_owners),
    ]
