"""Who wrote a stored template is in the audit log, since its queue's admins could change it too."""

from typing import Any

from django.conf import settings
from django.db import migrations


def credit_authors(apps: Any, schema_editor: Any) -> None:
    templates, papers, schedules = (
        apps.get_model("batchyard_jobflow", name).objects for name in ("JobTemplate", "Paper", "Schedule")
    )
    users = dict(apps.get_model(settings.AUTH_USER_MODEL).objects.values_list("username", "id"))
    entries = apps.get_model("accounts", "AuditEntry").objects.filter(kind="JobTemplate").order_by("id")
    versions: dict[str, list[tuple[Any, int]]] = {}
    for name, manifest, who in entries.values_list("name", "after", "who"):
        if who in users:
            versions.setdefault(name, []).append((manifest, users[who]))

    def author_of(name: str, manifest: Any) -> int | None:
        return next((who for each, who in reversed(versions.get(name, [])) if each == manifest), None)

    owners = {}
    for template in templates.all():
        template.author_id = author_of(template.name, template.manifest) or template.owner_id
        template.save()
        owners[template.namespace, template.name] = template.owner_id

    copies = papers.filter(key__startswith="template/").exclude(flow__phase="Completed")  # these can run yet
    for paper in list(copies.select_related("flow")):
        name = paper.key.removeprefix("template/")
        author = author_of(name, paper.content) or owners.get((paper.flow.namespace, name))
        if author not in (None, paper.flow.owner_id):
            papers.filter(id=paper.id).update(authors=[author])

    for schedule in schedules.all():
        steps = schedule.manifest["spec"].get("flowTemplate", {}).get("spec", {}).get("steps", ())
        # Whoever makes a template that is missing now is not the one whom the schedule has used.
        schedule.template_owners = {
            step["template"]: owners.get((schedule.namespace, step["template"]), schedule.owner_id)
            for step in steps
            if "template" in step
        }
        schedule.save()


class Migration(migrations.Migration):
    dependencies = [("batchyard_jobflow", "0005_authors"), ("accounts", "0002_audit_log")]

    operations = [migrations.RunPython(credit_authors, migrations.RunPython.noop)]
