"""Queues from before roles stay open to every user, and keep what their jobs have used of namespaces and accounts."""

from typing import Any
from uuid import uuid4

from django.db import migrations


def keep_access(apps: Any, schema_editor: Any) -> None:
    for queue in apps.get_model("queues", "Queue").objects.all():
        namespaces, accounts = {"default"}, {"default"}
        jobs = apps.get_model("jobs", "Job").objects.filter(queue=queue.name)
        for namespace, spec in jobs.values_list("namespace", "spec").iterator():
            namespaces.add(namespace)
            pods = (task["template"]["spec"] for task in spec["tasks"])
            accounts.update(
                pod.get("serviceAccountName") or pod.get("serviceAccount") or "default" for pod in pods
            )
        queue.manifest["spec"]["access"] = {
            "openToAll": True,
            "namespaces": sorted(namespaces),
            "serviceAccounts": sorted(accounts),
        }
        queue.save()
    apps.get_model("queues", "Revision").objects.update(value=uuid4())


class Migration(migrations.Migration):
    dependencies = [("queues", "0002_memberships"), ("jobs", "0001_initial")]
    operations = [migrations.RunPython(keep_access)]
