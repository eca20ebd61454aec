"""The custom resource definitions, generated from the kinds' models.

The API server prunes a field that a schema lacks, and tells only clients that ask. So every mapping here
keeps unknown fields, and admission reads the shorthands among them and refuses the misspelt ones.
"""

from typing import Any, NamedTuple

from batchyard.manifests.kinds import API_VERSION
from batchyard.manifests.model import ANY_FIELDS
from batchyard.manifests.schema import adapter_for, model_of
from batchyard_client.yaml_writer import write_yaml

Schema = dict[str, Any]
GROUP, VERSION = API_VERSION.split("/")


class Column(NamedTuple):
    name: str
    path: str
    type: str = "string"
    is_wide: bool = False  # shown only by `kubectl get -o wide`


class Definition(NamedTuple):
    plural: str
    short_name: str
    description: str
    columns: tuple[Column, ...] = ()
    is_namespaced: bool = True


DEFINITIONS = {
    "Job": Definition(
        "jobs",
        "byjob",
        "A gang of pods that starts whole or not at all. Deleting it cancels the job.",
        (
            Column("Queue", ".status.queue"),
            *(
                Column(name, f".status.{name.lower()}", "integer", is_wide=name == "Pending")
                for name in ("Pending", "Running", "Succeeded", "Failed")
            ),
        ),
    ),
    "JobFlow": Definition(
        "jobflows", "byflow", "Jobs that run in the order of their dependencies. Deleting it aborts the flow."
    ),
    "JobTemplate": Definition(
        "jobtemplates", "bytemplate", "A job with parameters, which flows and users can run."
    ),
    "CronJob": Definition(
        "cronjobs",
        "bycron",
        "Starts a job or a flow at set times.",
        (
            Column("Schedule", ".spec.schedule"),
            Column("Suspend", ".spec.suspend", "boolean"),
            Column("Last schedule", ".status.lastScheduleTime", "date"),
        ),
    ),
    "Queue": Definition(
        "queues",
        "byqueue",
        "A share of the cluster, and the rules for using it.",
        (Column("Parent", ".spec.parent"),),
        is_namespaced=False,
    ),
    "PriorityClass": Definition(
        "priorityclasses",
        "bypriority",
        "A priority that Batchyard's jobs can ask for by name.",
        (Column("Value", ".value", "integer"), Column("Default", ".globalDefault", "boolean")),
        is_namespaced=False,
    ),
    "Reservation": Definition(
        "reservations",
        "byreservation",
        "Room for a queue from a start to an end or, with no queue, a maintenance window.",
        (Column("Queue", ".spec.queue"), Column("Start", ".spec.start"), Column("End", ".spec.end")),
        is_namespaced=False,
    ),
}


def _described(kind: str, description: str, **properties: Schema) -> Schema:
    mapping = {"properties": properties, **ANY_FIELDS} if properties else {}
    return {"type": kind, "description": description, **mapping}


_CONDITION = _described(
    "object",
    "One fact about the object.",
    type=_described("string", "The fact's name."),
    status=_described("string", "`True` or `False`."),
    reason=_described("string", "The cause, in one word."),
    message=_described("string", "The cause, in a sentence."),
    lastTransitionTime=_described("string", "When the status last changed."),
)
_STATUS = _described(
    "object",
    "What Batchyard has made of the object.",
    observedGeneration=_described("integer", "The latest `metadata.generation` that Batchyard has read."),
    state=_described(
        "object",
        "Where the object stands.",
        phase=_described("string", "Such as `Pending`, `Running`, `Completed` or `Failed`."),
        reason=_described("string", "Why it waits, ended or was refused, in one word."),
        message=_described("string", "The same in a sentence."),
    ),
    conditions=_described("array", "For `kubectl wait`. A job or a flow ends with `Completed` or `Failed`.")
    | {"items": _CONDITION},
)


def crds_yaml() -> str:
    return "---\n".join(write_yaml(crd_of(kind)) for kind in DEFINITIONS)


def crd_of(kind: str) -> dict[str, Any]:
    definition = DEFINITIONS[kind]
    columns = (
        Column("Phase", ".status.state.phase"),
        *definition.columns,
        Column("Reason", ".status.state.reason"),
        Column("Age", ".metadata.creationTimestamp", "date"),
        Column("Message", ".status.state.message", is_wide=True),
    )
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            # The API server drops a priority of 0, which GitOps tools would show as a difference for ever.
            {"name": each.name, "jsonPath": each.path, "type": each.type}
            | ({"priority": 1} if each.is_wide else {})
            for each in columns
        ],
        "schema": {"openAPIV3Schema": _schema_of(kind)},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{definition.plural}.{GROUP}",
            # Deleting a definition deletes its objects.
            "annotations": {
                "helm.sh/resource-policy": "keep",
                "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
            },
        },
        "spec": {
            "group": GROUP,
            "scope": "Namespaced" if definition.is_namespaced else "Cluster",
            "names": {
                "kind": kind,
                "plural": definition.plural,
                "singular": kind.lower(),
                "shortNames": [definition.short_name],
                "categories": ["batchyard"],
            },
            "versions": [version],
        },
    }


def _schema_of(kind: str) -> Schema:
    model = adapter_for(model_of(kind)).json_schema(mode="validation", ref_template="{model}")
    schema = _structural(model, model["$defs"])
    # The API server describes and checks the first three itself.
    schema["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
        "status": _STATUS,
    }
    return schema | {"description": DEFINITIONS[kind].description}


def _structural(node: Schema, models: dict[str, Schema]) -> Schema:
    """Pydantic's schema in Kubernetes' dialect. Nothing is required, since admission fills the defaults."""
    if "$ref" in node:
        node = models[node["$ref"]] | node
    schema: Schema = {key: node[key] for key in ("description", "type") if key in node}
    if "enum" in node or "const" in node:
        schema["enum"] = [*node.get("enum", [node.get("const")]), ""]  # empty text asks for the default
    if "properties" in node:
        schema["properties"] = {name: _structural(each, models) for name, each in node["properties"].items()}
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict) and "properties" not in node:
            # A null would be pruned, and `plugins: {ssh: null}` asks for a plugin.
            schema[key] = _structural(node[key], models) | {"nullable": True}
    if schema.get("type", "object") == "object" and "additionalProperties" not in schema:
        schema |= ANY_FIELDS
    return schema
