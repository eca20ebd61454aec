"""A job's own ConfigMaps in the cluster. Their names hold the job's id, so no two jobs share one."""

import re
from copy import deepcopy

from batchyard.cluster.interface import Object
from batchyard.cluster.pod_spec import all_containers
from batchyard.jobs.spec import JobSpec
from batchyard.jobs.state import JobState
from batchyard.manifests.config_maps import references_to_config_maps
from batchyard.manifests.model import JobConfigMap

# It follows the job's name. A lookahead, since that name may hold the same pattern.
ID_IN_NAME = re.compile(r"(?=-cm-([0-9a-f]{10})-)")


def config_map_manifests(job: JobState) -> list[Object]:
    return [
        {
            "kind": "ConfigMap",
            "metadata": {"name": _name_in_cluster(job, each["name"])},
            "immutable": True,  # so no kubelet watches it
            "data": each["data"],
            "binaryData": each.get("binaryData", {}),
        }
        for each in job.spec.get("configMaps", ())
    ]


def use_own_config_maps(pod_spec: Object, job: JobState, is_local: bool) -> Object:
    """The pod's spec, in which the name of one of the job's ConfigMaps means that one."""
    if not (own := {each["name"]: each for each in job.spec.get("configMaps", ())}):
        return pod_spec
    pod_spec = deepcopy(pod_spec)
    if is_local:
        _inline_variables(pod_spec, own)
    for reference in references_to_config_maps(pod_spec):
        if reference.get("name") in own:
            reference["name"] = _name_in_cluster(job, reference["name"])
    return pod_spec


def with_variables_inlined(spec: JobSpec) -> JobSpec:
    """The job as the local back end gets it, which has no ConfigMaps."""
    spec = deepcopy(spec)
    for task in spec["tasks"]:
        _inline_variables(task["template"]["spec"], {each["name"]: each for each in spec["configMaps"]})
    return spec


def _name_in_cluster(job: JobState, name: str) -> str:
    return f"{job.name}-cm-{job.id.hex[-10:]}-{name}"


def _inline_variables(pod_spec: Object, own: dict[str, JobConfigMap]) -> None:
    def literal(name: str, text: str) -> Object:
        return {"name": name, "value": text.replace("$", "$$")}  # or `$(NAME)` in it would be expanded

    for container in all_containers(pod_spec):
        variables, other_sources = [], []
        for source in container.get("envFrom", ()):
            if config_map := own.get(source.get("configMapRef", {}).get("name")):
                variables += [
                    literal(source.get("prefix", "") + key, text) for key, text in config_map["data"].items()
                ]
            else:
                other_sources.append(source)
        for variable in container.get("env", ()):
            reference = variable.get("valueFrom", {}).get("configMapKeyRef", {})
            config_map = own.get(reference.get("name"))
            if config_map and reference["key"] in config_map["data"]:
                variables.append(literal(variable["name"], config_map["data"][reference["key"]]))
            else:
                variables.append(variable)
        container["env"], container["envFrom"] = variables, other_sources
