"""An external pod is one that another operator has made and that names us as its scheduler."""

from collections.abc import Collection
from hashlib import blake2b
from typing import NamedTuple

import orjson

from batchyard.cluster.interface import Kind, Object
from batchyard.cluster.kinds import COSCHEDULING_GROUPS, KAI_GROUPS, VOLCANO_GROUPS
from batchyard.cluster.labels import FINALIZER, INSTALLATION_LABEL, SHARED_GPU_ANNOTATION
from batchyard.cluster.pod_spec import all_containers, scheduling_gates
from batchyard.controller.adoption.labels import SchedulingLabels, first_label, read_labels
from batchyard.controller.adoption.templates import EXCLUSIVE_TOPOLOGY, template_of
from batchyard.core.errors import Invalid
from batchyard.jobs.pods.devices import SHARED_GPU_PATH
from batchyard.manifests.field import Field
from batchyard.manifests.gpu_shares import VISIBLE_DEVICES, is_share, reaches_gpus, with_kai_share
from batchyard_scheduler.model.numa import POLICIES

_GROUP_KEYS = {
    VOLCANO_GROUPS: ("scheduling.k8s.io/group-name",),
    KAI_GROUPS: ("pod-group-name",),
    COSCHEDULING_GROUPS: ("scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io"),
}
_ROLE_KEYS = (
    "kai.scheduler/subgroup-name",
    "volcano.sh/task-spec",
    "training.kubeflow.org/replica-type",
    "training.kubeflow.org/job-role",
    "jobset.sigs.k8s.io/replicatedjob-name",
    "ray.io/group",
    "spark-role",
)


class Owner(NamedTuple):
    api_version: str
    kind: str
    name: str
    uid: str


class ExternalPod(NamedTuple):
    task: Object  # what it has in common with the pods that can take its place
    digest: str  # of that
    role: str
    labels: SchedulingLabels
    priority: int | None  # the value of the Kubernetes PriorityClass that it names
    groups: tuple[tuple[Kind, str], ...]  # the PodGroups that it names
    owner: Owner | None
    spark_application: str
    gates: tuple[str, ...]
    leads_in: str  # the node label of a JobSet's exclusive placement, if other pods are to follow this one
    problem: str
    version: str  # until it is bound
    condition: tuple[str, str]  # the reason and message of its PodScheduled condition
    scheduler: str = ""


def is_external(pod: Object, scheduler_names: Collection[str]) -> bool:
    """A pod that any Batchyard has made is not external, even while it has no node."""
    metadata = pod["metadata"]
    return (
        INSTALLATION_LABEL not in (metadata.get("labels") or ())
        and pod["spec"].get("schedulerName") in scheduler_names
        and FINALIZER not in (metadata.get("finalizers") or ())
    )


def read_external_pod(pod: Object) -> ExternalPod:
    pod = storable(pod)
    metadata, spec = Field(pod)["metadata"], pod["spec"]
    role = (
        "head"
        if first_label(metadata, ["ray.io/node-type"]) == "head"
        else first_label(metadata, _ROLE_KEYS).lower()
    )
    task: Object = {"role": role, "template": template_of(pod)}
    labels, problem = SchedulingLabels(), ""
    try:
        labels = read_labels(metadata)
        policy = metadata["annotations"]["volcano.sh/numa-topology-policy"]
        if policy.text() and policy.choice(POLICIES) != "none":
            task["topologyPolicy"] = policy.value
        task["template"]["spec"] = _with_share(Field(pod), task["template"]["spec"])
    except Invalid as error:
        problem = f"pod {metadata['name'].text()}: {error}"
    conditions = (pod.get("status") or {}).get("conditions") or ()
    condition: Object = next((each for each in conditions if each["type"] == "PodScheduled"), {})
    class_name = spec.get("priorityClassName", "")
    return ExternalPod(
        task,
        blake2b(orjson.dumps(task, option=orjson.OPT_SORT_KEYS), digest_size=8).hexdigest(),
        role,
        labels.before(SchedulingLabels(priority_class=class_name)),
        spec.get("priority") if class_name else None,
        tuple((kind, name) for kind, keys in _GROUP_KEYS.items() if (name := first_label(metadata, keys))),
        controller_of(pod),
        metadata["labels"]["spark-app-selector"].text(),
        scheduling_gates(spec),
        _leads_in(metadata["annotations"]),
        problem,
        "" if spec.get("nodeName") else metadata["resourceVersion"].text(),
        (condition.get("reason", ""), condition.get("message", "")),
        spec.get("schedulerName", ""),
    )


def _with_share(pod: Field, kept: Object) -> Object:
    """A pod that exists cannot be given a variable, so it must read its GPU's name from an annotation."""
    annotations = pod["metadata"]["annotations"]
    if pod["spec"]["nodeName"].value and not annotations[SHARED_GPU_ANNOTATION]:  # another scheduler's choice
        return kept
    spec = with_kai_share(pod["spec"].holding(kept), annotations)
    for container, sized in zip(all_containers(pod.value["spec"]), all_containers(spec), strict=True):
        variables = [each for each in container.get("env", ()) if reaches_gpus(container, each)]
        sources = [each.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath") for each in variables]
        if any(is_share(*each) for each in sized.get("resources", {}).get("limits", {}).items()):
            if spec == kept or sources != [SHARED_GPU_PATH]:
                (annotations["gpu-fraction"] or annotations["gpu-memory"] or pod["spec"]).fail(
                    f"needs container {container['name']} to take {VISIBLE_DEVICES} "
                    f"from the fieldRef {SHARED_GPU_PATH}"
                )
        elif variables:
            pod["spec"].fail(
                f"container {container['name']} sets {VISIBLE_DEVICES}, and so could reach any GPU"
            )
    return spec


def _leads_in(annotations: Field) -> str:
    """With JobSet's `node-selector` strategy, the nodes are labelled beforehand and all pods come at once."""
    is_first = annotations["batch.kubernetes.io/job-completion-index"].text() == "0"
    is_labelled = annotations["alpha.jobset.sigs.k8s.io/node-selector"].value is not None
    return annotations[EXCLUSIVE_TOPOLOGY].text() if is_first and not is_labelled else ""


def storable(item: Object) -> Object:
    """Kubernetes takes NUL in text. PostgreSQL does not, and would fail every transaction that held it."""
    text = orjson.dumps(item)
    return dict(orjson.loads(text.replace(b"\\u0000", b"\\ufffd"))) if b"\\u0000" in text else item


def controller_of(item: Object) -> Owner | None:
    for each in item["metadata"].get("ownerReferences") or ():
        if each.get("controller"):
            return Owner(each["apiVersion"], each["kind"], each["name"], each["uid"])
    return None
