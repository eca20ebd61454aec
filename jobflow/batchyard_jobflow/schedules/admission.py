from batchyard.jobs.admission import host_name_problem
from batchyard.manifests.durations import read_whole_seconds, read_zone
from batchyard.manifests.field import Field
from batchyard.manifests.metadata import read_labels_and_annotations, read_metadata
from batchyard.manifests.model import ObjectMeta
from batchyard_jobflow.flows.admission import read_flow_spec
from batchyard_jobflow.job_templates.admission import is_volcanos, read_head
from batchyard_jobflow.job_templates.rendering import draft_job
from batchyard_jobflow.schedules.differences import warn_where_volcano_differs
from batchyard_jobflow.schedules.spec import CronJobManifest, CronJobSpec
from batchyard_jobflow.schedules.timetable import Timetable

_LONGEST_NAME = 52
_FIELDS = (
    "schedule", "timeZone", "concurrencyPolicy", "suspend", "startingDeadlineSeconds", "jobTemplate",
    "flowTemplate", "successfulJobsHistoryLimit", "failedJobsHistoryLimit",
)  # fmt: skip


def admit_schedule(manifest: Field) -> CronJobManifest:
    metadata, spec = read_head(manifest, _LONGEST_NAME), manifest["spec"].required().only(*_FIELDS)
    zone = read_zone(spec["timeZone"])
    Timetable(spec["schedule"], zone, is_volcanos(manifest.value))
    if not is_volcanos(manifest.value):
        warn_where_volcano_differs(spec["schedule"], zone)
    result: CronJobSpec = {
        "schedule": spec["schedule"].text(),
        "timeZone": zone,
        "concurrencyPolicy": spec["concurrencyPolicy"].choice(("Allow", "Forbid", "Replace"), "Allow"),
        "suspend": spec["suspend"].boolean(),
        "successfulJobsHistoryLimit": spec["successfulJobsHistoryLimit"].integer(3),
        "failedJobsHistoryLimit": spec["failedJobsHistoryLimit"].integer(1),
    }
    if spec["startingDeadlineSeconds"]:
        result["startingDeadlineSeconds"] = read_whole_seconds(spec["startingDeadlineSeconds"], low=1)
    _add_work(result, manifest, metadata)
    version = manifest["apiVersion"].text()  # Volcano reads some schedules differently
    return {"apiVersion": version, "kind": "CronJob", "metadata": metadata, "spec": result}


def _add_work(result: CronJobSpec, manifest: Field, metadata: ObjectMeta) -> None:
    job, flow = manifest["spec"]["jobTemplate"], manifest["spec"]["flowTemplate"]
    if bool(job) == bool(flow):
        manifest["spec"].fail("needs either a jobTemplate or a flowTemplate, and not both")
    work = (job or flow).only("metadata", "spec")
    read_metadata(work["metadata"], "")
    template_meta = read_labels_and_annotations(work["metadata"])
    if flow:
        result["flowTemplate"] = {"metadata": template_meta, "spec": read_flow_spec(work["spec"], metadata)}
        return
    spec = draft_job(work["spec"], template_meta, is_volcanos(manifest.value)).manifest["spec"]
    for task in spec["tasks"]:
        if host_name_problem("x-00000000", task["name"], task["replicas"]):
            work["spec"]["tasks"].fail(f"the name {task['name']} leaves no room for the job's in a host name")
    result["jobTemplate"] = {"metadata": template_meta, "spec": spec}
