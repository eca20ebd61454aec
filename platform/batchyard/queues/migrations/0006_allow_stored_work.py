"""Writes into each queue's `access` what its stored work needs under the rules that this release adds.

Secrets are listed for all stored work, so that old jobs can be cloned. Privileges and long grace periods go only
to work that will pass admission again: suspended jobs, unfinished flows and schedules.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple
from uuid import uuid4

from django.db import migrations

CRITICAL_CLASSES = {"system-cluster-critical", "system-node-critical"}
SECRET_KEYS = ("secret", "azureFile", "secretRef", "secretKeyRef", "nodePublishSecretRef", "imagePullSecrets")
CONFIG_MAP_KEYS = ("configMap", "configMapRef", "configMapKeyRef")
NAME = re.compile(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?")
PARAMETER = re.compile(r"\$\{\{\s*params\.([\w-]+)\s*\}\}")


class Work(NamedTuple):
    queue: str
    namespace: str
    owner: int
    spec: Any  # all that goes into one job's spec
    goes_on: bool


def under(value: Any, *keys: str) -> Iterator[Any]:
    """What stands under these keys, at any depth."""
    for key, each in (
        value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ())
    ):
        if key in keys:
            yield from each if isinstance(each, list) else [each]
        yield from under(each, *keys)


def names_under(spec: Any, keys: tuple[str, ...]) -> set[str]:
    sources = (each for each in under(spec, *keys) if isinstance(each, dict))
    names = (each.get("secretName") or each.get("name") for each in sources)
    return {each for each in names if isinstance(each, str) and NAME.fullmatch(each)}


def filled(value: Any, values: dict[str, Any]) -> Any:
    if isinstance(value, dict):
        return {key: filled(each, values) for key, each in value.items()}
    if isinstance(value, list):
        return [filled(each, values) for each in value]
    return (
        PARAMETER.sub(lambda match: str(values.get(match[1], match[0])), value)
        if isinstance(value, str)
        else value
    )


def with_defaults(spec: dict[str, Any], given: Any = None) -> Any:
    defaults = {each["name"]: each["default"] for each in spec.get("parameters") or () if "default" in each}
    return filled(spec, defaults | (given or {}))


def steps_of(flow: dict[str, Any], templates: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    flow = with_defaults(flow)
    for step in flow["steps"]:
        template = with_defaults(templates.get(step.get("template"), {}), step.get("parameters"))
        parts = [(step.get("patch") or {}).get("jobSpec") or {}, step.get("job") or template]
        yield next(filter(None, (each.get("queue") for each in (*parts, flow))), "default"), parts


def stored_work(apps: Any) -> Iterator[Work]:
    jobs = apps.get_model("jobs", "Job").objects.filter(source="", deleted_at=None)
    for *work, phase in jobs.values_list("queue", "namespace", "owner_id", "spec", "phase").iterator():
        yield Work(work[0], work[1], work[2], work[3], goes_on=phase in ("Aborting", "Aborted"))
    templates: dict[str, dict[str, Any]] = defaultdict(dict)
    for row in apps.get_model("batchyard_jobflow", "JobTemplate").objects.all():
        templates[row.namespace][row.name] = row.manifest["spec"]
        yield Work(row.queue, row.namespace, row.owner_id, with_defaults(row.manifest["spec"]), False)
    for row in apps.get_model("batchyard_jobflow", "Schedule").objects.all():
        spec = row.manifest["spec"]
        if "jobTemplate" in spec:
            steps = [(spec["jobTemplate"]["spec"]["queue"], spec["jobTemplate"]["spec"])]
        else:
            steps = list(steps_of(spec["flowTemplate"]["spec"], templates[row.namespace]))
        yield from (Work(queue, row.namespace, row.owner_id, parts, True) for queue, parts in steps)
    for row in apps.get_model("batchyard_jobflow", "Flow").objects.filter(finished_at=None):
        papers = dict(row.papers.values_list("key", "content"))
        copies = {key[9:]: each["spec"] for key, each in papers.items() if key.startswith("template/")}
        steps = list(steps_of(papers["manifest"]["spec"], copies))
        yield from (Work(queue, row.namespace, row.owner_id, parts, True) for queue, parts in steps)


def needs_by_queue(apps: Any) -> dict[str, dict[str, set[Any]]]:
    is_local = apps.get_model("control", "Installation").objects.filter(cluster="local").exists()
    admins = set(
        apps.get_model("accounts", "User").objects.filter(is_superuser=True).values_list("id", flat=True)
    )
    classes = apps.get_model("queues", "PriorityClass").objects.values_list("name", "manifest")
    critical = CRITICAL_CLASSES | {name for name, manifest in classes if manifest["value"] >= 2_000_000_000}
    needs: dict[str, dict[str, set[Any]]] = defaultdict(lambda: defaultdict(set))
    for work in stored_work(apps):
        need = needs[str(work.queue)]
        if work.namespace == "default":
            need["secrets"] |= names_under(work.spec, SECRET_KEYS)
        if work.goes_on:
            if work.namespace == "kube-system" or critical & set(
                map(str, under(work.spec, "priorityClassName"))
            ):
                need["allow"].add("criticalPriority")
            if is_local and work.owner not in admins:
                need["allow"].add("localProcesses")
            periods = map(str, under(work.spec, "terminationGracePeriodSeconds"))
            need["grace"] |= {min(int(each), 2**31 - 1) for each in periods if each.isdecimal()}
    adopted = apps.get_model("jobs", "Job").objects.filter(finished_at=None).exclude(source="")
    for queue, namespace in adopted.values_list("queue", "namespace"):
        needs[queue]["adopted"].add(namespace)
    return needs


def allow_stored_work(apps: Any, schema_editor: Any) -> None:
    queues = {each.name: each for each in apps.get_model("queues", "Queue").objects.all()}

    def in_force(name: str) -> dict[str, Any]:
        spec = queues[name].manifest["spec"]
        above = in_force(spec["parent"]) if spec.get("parent") in queues else {}
        return dict(above | spec.get("access", {}))

    for name, need in needs_by_queue(apps).items():
        if name not in queues:
            continue
        access, added = in_force(name), dict[str, Any]()
        for key in ("secrets", "allow"):
            if more := need[key] - set(access.get(key, ())):
                added[key] = [*access.get(key, ()), *sorted(more)]
        if (longest := max(need["grace"], default=0)) > 600:
            added["maxGracePeriod"] = longest
        if need["adopted"] and not access.get("openToAll") and "namespaces" not in access:
            added["namespaces"] = ["default"]
        if added:
            spec = queues[name].manifest["spec"]
            spec["access"] = spec.get("access", {}) | added
            queues[name].save()
    apps.get_model("queues", "Revision").objects.update(value=uuid4())


def note_references(apps: Any, schema_editor: Any) -> None:
    """So that no later job's Secret or ConfigMap reaches another user's job that is waiting for that name."""
    jobs, model = apps.get_model("jobs", "Job").objects, apps.get_model("jobs", "Reference")
    for key, namespace, spec in jobs.filter(finished_at=None, source="").values_list(
        "id", "namespace", "spec"
    ):
        for kind, keys, suffix in (("Secret", SECRET_KEYS, "-ssh"), ("ConfigMap", CONFIG_MAP_KEYS, "-svc")):
            for name in names_under(spec["tasks"], keys):
                if name.endswith(suffix):
                    model.objects.create(job_id=key, target=f"{namespace}/{kind}/{name}")


class Migration(migrations.Migration):
    dependencies = [
        ("queues", "0005_recover_deleted_queues"),
        ("jobs", "0007_references"),
        ("control", "0003_totals"),
    ]
    operations = [migrations.RunPython(allow_stored_work), migrations.RunPython(note_references)]
