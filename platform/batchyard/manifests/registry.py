"""The kinds of manifest. Their functions are named, not imported, so that `validate` loads no Django."""

from typing import NamedTuple


class ManifestKind(NamedTuple):
    api_versions: tuple[str, ...]
    admit: str
    store: str = ""
    model: str = ""  # of what `admit` returns
    stored: str = ""  # reads what `store` has stored; see `apply.stored`
    is_run: bool = False  # if so, it is never changed or pruned, and several may have one name
    future_jobs: str = ""  # reads the manifests from which jobs are yet to be submitted


# In the order in which `apply` stores them.
MANIFEST_KINDS = {
    "PriorityClass": ManifestKind(
        ("batchyard.io/v1", "scheduling.k8s.io/v1"),
        "batchyard.queues.admission:admit_priority_class",
        "batchyard.teams.queues:apply_priority_classes",
        "batchyard.queues.spec:PriorityClassManifest",
        "batchyard.teams.stored_queues:stored_priority_classes",
    ),
    "Queue": ManifestKind(
        ("batchyard.io/v1", "scheduling.volcano.sh/v1beta1", "scheduling.run.ai/v2"),
        "batchyard.queues.admission:admit_queue",
        "batchyard.teams.queues:apply_queues",
        "batchyard.queues.spec:QueueManifest",
        "batchyard.teams.stored_queues:stored_queues",
    ),
    "Reservation": ManifestKind(
        ("batchyard.io/v1",),
        "batchyard.queues.reservations:admit_reservation",
        "batchyard.teams.reservations:apply_reservations",
        "batchyard.queues.spec:ReservationManifest",
        "batchyard.teams.reservations:stored_reservations",
    ),
    "Group": ManifestKind(
        ("batchyard.io/v1",),
        "batchyard.teams.admission:admit_group",
        "batchyard.teams.groups:apply_groups",
        "batchyard.teams.spec:GroupManifest",
        "batchyard.teams.groups:stored_groups",
    ),
    "QueueRole": ManifestKind(
        ("batchyard.io/v1",),
        "batchyard.teams.admission:admit_queue_role",
        "batchyard.teams.queue_roles:apply_queue_roles",
        "batchyard.teams.spec:QueueRoleManifest",
        "batchyard.teams.queue_roles:stored_queue_roles",
    ),
    "Job": ManifestKind(
        ("batchyard.io/v1", "batch.volcano.sh/v1alpha1"),
        "batchyard.jobs.admission:admit_job",
        "batchyard.jobs.submission:apply_jobs",
        "batchyard.jobs.spec:JobManifest",
        "batchyard.jobs.submission:stored_jobs",
        is_run=True,
    ),
    "JobTemplate": ManifestKind(
        ("batchyard.io/v1", "flow.volcano.sh/v1alpha1"),
        "batchyard_jobflow.job_templates.admission:admit_template",
        "batchyard_jobflow.job_templates.services:apply_templates",
        "batchyard_jobflow.job_templates.spec:JobTemplateManifest",
        "batchyard_jobflow.stored:stored_templates",
    ),
    "JobFlow": ManifestKind(
        ("batchyard.io/v1", "flow.volcano.sh/v1alpha1"),
        "batchyard_jobflow.flows.admission:admit_flow",
        "batchyard_jobflow.flows.services:apply_flows",
        "batchyard_jobflow.flows.spec:FlowManifest",
        "batchyard_jobflow.stored:stored_flows",
        is_run=True,
        future_jobs="batchyard_jobflow.stored:future_jobs_of_flows",
    ),
    "CronJob": ManifestKind(
        ("batchyard.io/v1", "batch.volcano.sh/v1alpha1"),
        "batchyard_jobflow.schedules.admission:admit_schedule",
        "batchyard_jobflow.schedules.services:apply_schedules",
        "batchyard_jobflow.schedules.spec:CronJobManifest",
        "batchyard_jobflow.stored:stored_schedules",
        future_jobs="batchyard_jobflow.stored:future_jobs_of_schedules",
    ),
    "Node": ManifestKind(("v1",), "batchyard.manifests.nodes:admit_node"),
}
