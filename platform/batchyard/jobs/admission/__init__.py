"""Fills a job's defaults and refuses what is invalid in itself. `submission` checks what it refers to."""

from graphlib import CycleError, TopologicalSorter

from batchyard.jobs.admission.after import read_after
from batchyard.jobs.admission.files import read_files
from batchyard.jobs.admission.gpu_models import asks_for_gpus, read_gpu_models
from batchyard.jobs.admission.labels import is_marked_unpreemptible, read_queue, warn_of_others
from batchyard.jobs.admission.policies import read_policies
from batchyard.jobs.admission.secrets import read_secrets
from batchyard.jobs.admission.topology import read_topology
from batchyard.jobs.pods.plugins import read_plugins
from batchyard.jobs.spec import MAIL_CHOICES, JobManifest, JobSpec, JobVolume, TaskSpec
from batchyard.manifests.config_maps import read_config_maps
from batchyard.manifests.durations import read_whole_seconds
from batchyard.manifests.field import Field, nearest
from batchyard.manifests.gpu_shares import check_imported_variables
from batchyard.manifests.kinds import API_VERSION
from batchyard.manifests.kubernetes_schema import conform
from batchyard.manifests.metadata import MAX_LABEL, dns_label, dns_subdomain, read_metadata, read_name
from batchyard.manifests.pod_template import check_unique_names, read_pod_template
from batchyard_scheduler.model import numa

MAX_PODS = 20_000

_JOB_FIELDS = (
    "queue", "minAvailable", "minSuccess", "priorityClassName", "schedulerName", "tasks", "preemptible",
    "movable", "activeDeadlineSeconds", "startTimeoutSeconds", "ttlSecondsAfterFinished", "policies",
    "maxRetry", "plugins", "volumes", "topology", "networkTopology", "after", "gpuModels",
    "configMaps", "suspend", "secrets", "mail", "code", "artifacts",
)  # fmt: skip
_TASK_FIELDS = (
    "name", "replicas", "minAvailable", "template", "policies", "maxRetry", "failAfterRestarts", "dependsOn",
    "topology", "topologyPolicy",
)  # fmt: skip
_JOB_FIELDS_NOT_ACTED_ON = ("runningEstimate",)
_TASK_FIELDS_NOT_ACTED_ON = ("partitionPolicy",)


def admit_job(manifest: Field) -> JobManifest:
    manifest.only("apiVersion", "kind", "metadata", "spec", "status")
    metadata = manifest["metadata"]
    spec = read_job_spec(manifest["spec"].required(), metadata, manifest["apiVersion"].text() != API_VERSION)
    longest = max(len(f"-{task['name']}-{max(task['replicas'] - 1, 0)}") for task in spec["tasks"])
    named = read_name(metadata, MAX_LABEL - longest)
    name, place = named["name"], metadata["generateName" if "generateName" in named else "name"]
    for task in spec["tasks"]:
        if problem := host_name_problem(name, task["name"], task["replicas"]):
            place.fail(problem)
    if spec["plugins"].keys() & {"svc", "pytorch", "tensorflow", "mpi", "ray"} and not name[0].isalpha():
        place.fail("must start with a letter, since it also names the job's Service")
    return {
        "apiVersion": API_VERSION,
        "kind": "Job",
        "metadata": read_metadata(metadata, name)
        | named
        | {"namespace": dns_label(metadata["namespace"], "default")},
        "spec": spec,
    }


def host_name_problem(job: str, task: str, replicas: int) -> str:
    host = f"{job}-{task}-{max(replicas - 1, 0)}"
    return (
        f"is too long: the host name {host} would exceed {MAX_LABEL} characters"
        if len(host) > MAX_LABEL
        else ""
    )


def read_job_spec(spec: Field, metadata: Field, is_volcanos: bool) -> JobSpec:
    spec.only(*_JOB_FIELDS, *_JOB_FIELDS_NOT_ACTED_ON).warn_of(_JOB_FIELDS_NOT_ACTED_ON)
    written = spec["tasks"].required().items()
    tasks = [_read_task(task, position, is_volcanos) for position, task in enumerate(written)]
    check_unique_names(
        [each["name"].holding(task["name"]) for each, task in zip(written, tasks, strict=True)], "task"
    )
    _check_dependencies(written, tasks)
    all_metadata = [metadata, *(task["template"]["metadata"] for task in written)]
    warn_of_others(all_metadata)
    result: JobSpec = {
        "queue": read_queue(spec["queue"], all_metadata),
        "minAvailable": _job_minimum(spec, tasks),
        "maxRetry": spec["maxRetry"].integer(3) or 3 * is_volcanos,  # to Volcano, 0 means unset
        "startTimeoutSeconds": read_whole_seconds(spec["startTimeoutSeconds"], 300, low=1),
        "preemptible": spec["preemptible"].boolean(not is_marked_unpreemptible(all_metadata)),
        "movable": spec["movable"].boolean(),
        "policies": read_policies(spec["policies"]),
        "plugins": read_plugins(spec["plugins"], tasks),
        "volumes": _read_volumes(spec["volumes"], tasks, is_exported=bool(metadata["uid"])),
        "tasks": tasks,
    }
    if result["movable"] and not result["preemptible"]:
        spec["movable"].fail("cannot be true for a job that is not preemptible: a move evicts its pods")
    if topology := read_topology(spec, metadata):
        result["topology"] = topology
    if config_maps := read_config_maps(spec):
        check_imported_variables([task["template"]["spec"] for task in written], config_maps)
        result["configMaps"] = config_maps
    if after := read_after(spec["after"]):
        result["after"] = after
    if models := read_gpu_models(spec["gpuModels"]):
        result["gpuModels"] = models
        if not asks_for_gpus(tasks):
            spec["gpuModels"].fail("cannot be given for a job that asks for no GPUs")
    if secrets := read_secrets(spec["secrets"]):
        result["secrets"] = secrets
    if spec["mail"].text():
        result["mail"] = spec["mail"].choice(MAIL_CHOICES)
    read_files(spec, result)
    _add_optional_fields(result, spec, is_volcanos)
    return result


def _add_optional_fields(result: JobSpec, spec: Field, is_volcanos: bool) -> None:
    scheduler = spec["schedulerName"].text("volcano" if is_volcanos else "batchyard")
    if scheduler not in ("batchyard", "volcano"):
        spec["schedulerName"].warn("has no effect: Batchyard places every job that it is given")
    if is_volcanos or scheduler == "volcano":
        result["schedulerName"] = "volcano"  # so that its pods get Volcano's labels too
    if spec["suspend"].boolean():
        result["suspend"] = True
    if spec["priorityClassName"].text():
        result["priorityClassName"] = dns_subdomain(spec["priorityClassName"])
    if spec["activeDeadlineSeconds"]:
        result["activeDeadlineSeconds"] = read_whole_seconds(spec["activeDeadlineSeconds"], low=1)
    if spec["ttlSecondsAfterFinished"]:
        result["ttlSecondsAfterFinished"] = read_whole_seconds(spec["ttlSecondsAfterFinished"])
    if spec["minSuccess"]:
        result["minSuccess"] = spec["minSuccess"].integer(low=1)
    replicas = sum(task["replicas"] for task in result["tasks"])
    if result.get("minSuccess", 0) > replicas:
        spec["minSuccess"].fail(
            f"is {result['minSuccess']}, more than the replicas of all tasks ({replicas})"
        )


def _read_task(task: Field, position: int, is_volcanos: bool) -> TaskSpec:
    task.only(*_TASK_FIELDS, *_TASK_FIELDS_NOT_ACTED_ON).warn_of(_TASK_FIELDS_NOT_ACTED_ON)
    replicas = task["replicas"].integer(default=1)
    minimum = task["minAvailable"].integer(default=replicas)
    if minimum > replicas:
        task["minAvailable"].fail(f"is {minimum}, more than the task's replicas ({replicas})")
    result: TaskSpec = {
        "name": dns_label(task["name"], f"default{position}"),
        "replicas": replicas,
        "minAvailable": minimum,
        "policies": read_policies(task["policies"]),
        "template": read_pod_template(task["template"]),
    }
    if topology := read_topology(task, task["template"]["metadata"]):
        result["topology"] = topology
    if task["topologyPolicy"].text() and task["topologyPolicy"].choice(numa.POLICIES) != "none":
        result["topologyPolicy"] = task["topologyPolicy"].value
    if task["failAfterRestarts"]:
        result["failAfterRestarts"] = task["failAfterRestarts"].integer(low=1)
    if task["maxRetry"] and not is_volcanos:
        result["maxRetry"] = task["maxRetry"].integer()
    elif task["maxRetry"].integer():  # Volcano uses it for nothing else
        result["failAfterRestarts"] = task["maxRetry"].integer()
    depends_on = task["dependsOn"].only("name", "iteration")
    if names := [each.required().text() for each in depends_on["name"].items()]:
        result["dependsOn"] = {
            "name": names,
            "iteration": depends_on["iteration"].choice(("all", "any"), "all"),
        }
    return result


def _check_dependencies(written: list[Field], tasks: list[TaskSpec]) -> None:
    graph = {task["name"]: task["dependsOn"]["name"] if "dependsOn" in task else [] for task in tasks}
    for name in (each for task in written for each in task["dependsOn"]["name"].items()):
        if name.value not in graph:
            name.fail(f"there is no task {name.value}{nearest(name.value, graph)}")
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        written[list(graph).index(cycle[0])]["dependsOn"].fail(f"makes a cycle: {' -> '.join(cycle)}")


def _read_volumes(field: Field, tasks: list[TaskSpec], is_exported: bool) -> list[JobVolume]:
    containers = [each for task in tasks for each in task["template"]["spec"]["containers"]]
    paths = {mount["mountPath"] for each in containers for mount in each.get("volumeMounts", ())}
    volumes: list[JobVolume] = []
    for entry in field.items():
        path = entry.only("mountPath", "volumeClaimName", "volumeClaim")["mountPath"].required().text()
        if ":" in path or path in paths:
            entry["mountPath"].fail(
                "cannot hold ':'" if ":" in path else f"something else is mounted at {path}"
            )
        paths.add(path)
        name, claim = entry["volumeClaimName"], entry["volumeClaim"]
        # Volcano writes the name of the claim that it made back into the job.
        if bool(name.text()) == bool(claim) and not (claim and is_exported):
            entry.fail("needs either volumeClaimName or volumeClaim, and not both")
        if claim:
            claim["accessModes"].required()
            claim["resources"]["requests"]["storage"].required()
            volumes.append({"mountPath": path, "volumeClaim": conform(claim, "V1PersistentVolumeClaimSpec")})
        else:
            volumes.append({"mountPath": path, "volumeClaimName": dns_subdomain(name)})
    return volumes


def _job_minimum(spec: Field, tasks: list[TaskSpec]) -> int:
    replicas = sum(task["replicas"] for task in tasks)
    if not 1 <= replicas <= MAX_PODS:
        spec["tasks"].fail(f"have {replicas:,} replicas in all; a job has from 1 to {MAX_PODS:,} pods")
    task_minimums = sum(task["minAvailable"] for task in tasks)
    field = spec["minAvailable"]
    minimum = field.integer() or task_minimums or 1
    if minimum > replicas:
        field.fail(f"is {minimum}, more than the replicas of all tasks ({replicas})")
    if minimum < task_minimums and any(0 < task["minAvailable"] < task["replicas"] for task in tasks):
        field.warn(f"is below the sum of the tasks' minAvailable ({task_minimums}), so theirs do not apply")
    return minimum
