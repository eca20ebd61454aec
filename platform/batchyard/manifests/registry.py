"""The kinds of manifest. Their functions are named, not imported, so that `validate` loads no Django."""

from typing import NamedTuple


class ManifestKind(NamedTuple):
    api_versions: tuple[str, ...]
    admit: str
    store: str = ""
    model: str = ""  # of what `admit` returns


# In the order in which `apply` stores them.
MANIFEST_KINDS = {
    "PriorityClass": ManifestKind(
        ("batchyard.io/v1", "scheduling.k8s.io/v1"),
        "batchyard.queues.admission:admit_priority_class",
        "batchyard.teams.queues:apply_priority_classes",
        "batchyard.queues.spec:PriorityClassManifest",
    ),
    "Queue": ManifestKind(
        ("batchyard.io/v1", "scheduling.volcano.sh/v1beta1", "scheduling.run.ai/v2"),
        "batchyard.queues.admission:admit_queue",
        "batchyard.teams.queues:apply_queues",
        "batchyard.queues.spec:QueueManifest",
    ),
    "Job": ManifestKind(
        ("batchyard.io/v1", "batch.volcano.sh/v1alpha1"),
        "batchyard.jobs.admission:admit_job",
        "batchyard.jobs.submission:apply_jobs",
        "batchyard.jobs.spec:JobManifest",
    ),
    "JobTemplate": ManifestKind(
        ("batchyard.io/v1", "flow.volcano.sh/v1alpha1"),
        "batchyard_jobflow.job_templates.admission:admit_template",
        "batchyard_jobflow.job_templates.services:apply_templates",
        "batchyard_jobflow.job_templates.spec:JobTemplateManifest",
    ),
    "JobFlow": ManifestKind(
        ("batchyard.io/v1", "flow.volcano.sh/v1alpha1"),
        "batchyard_jobflow.flows.admission:admit_flow",
        "batchyard_jobflow.flows.services:apply_flows",
        "batchyard_jobflow.flows.spec:FlowManifest",
    ),
    "CronJob": ManifestKind(
        ("batchyard.io/v1", "batch.volcano.sh/v1alpha1"),
        "batchyard_jobflow.schedules.admission:admit_schedule",
        "batchyard_jobflow.schedules.services:apply_schedules",
        "batchyard_jobflow.schedules.spec:CronJobManifest",
    ),
    "Node": ManifestKind(("v1",), "batchyard.manifests.nodes:admit_node"),
}
