"""The kinds of manifest. Their functions are named, not imported, so that `validate` loads no Django."""

from typing import NamedTuple


class ManifestKind(NamedTuple):
    api_versions: tuple[str, ...]
    admit: str
    store: str = ""


# In the order in which `apply` stores them.
MANIFEST_KINDS = {
    "PriorityClass": ManifestKind(
        ("batchyard.io/v1", "scheduling.k8s.io/v1"),
        "batchyard.queues.admission:admit_priority_class",
        "batchyard.teams.queues:apply_priority_classes",
    ),
    "Queue": ManifestKind(
        ("batchyard.io/v1", "scheduling.volcano.sh/v1beta1", "scheduling.run.ai/v2"),
        "batchyard.queues.admission:admit_queue",
        "batchyard.teams.queues:apply_queues",
    ),
    "Job": ManifestKind(
        ("batchyard.io/v1", "batch.volcano.sh/v1alpha1"),
        "batchyard.jobs.admission:admit_job",
        "batchyard.jobs.submission:apply_jobs",
    ),
    "JobTemplate": ManifestKind(
        ("batchyard.io/v1", "flow.volcano.sh/v1alpha1"),
        "batchyard_jobflow.job_templates.admission:admit_template",
        "batchyard_jobflow.job_templates.services:apply_templates",
    ),
    "JobFlow": ManifestKind(
        ("batchyard.io/v1", "flow.volcano.sh/v1alpha1"),
        "batchyard_jobflow.flows.admission:admit_flow",
        "batchyard_jobflow.flows.services:apply_flows",
    ),
    "CronJob": ManifestKind(
        ("batchyard.io/v1", "batch.volcano.sh/v1alpha1"),
        "batchyard_jobflow.schedules.admission:admit_schedule",
        "batchyard_jobflow.schedules.services:apply_schedules",
    ),
    "Node": ManifestKind(("v1",), "batchyard.manifests.nodes:admit_node"),
}
