"""What a pod object says, reduced to the facts that jobs and the scheduler need."""

import math
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from batchyard.cluster.gpu_holders import SharedGpu, read_shared_gpu
from batchyard.cluster.helpers import HelperStatus, has_given_up, read_helpers
from batchyard.cluster.interface import Object, PodRef
from batchyard.cluster.labels import FINALIZER, INSTALLATION_LABEL, JOB_ID_LABEL
from batchyard.cluster.pending_pods import PendingPod, read_pending_pod
from batchyard.cluster.pod_spec import all_containers, scheduling_gates, termination_limit
from batchyard_scheduler.model.pod_info import PodInfo
from batchyard_scheduler.model.pod_size import is_sidecar, pod_request
from batchyard_scheduler.model.resources import Resources

ENDED = ("Succeeded", "Failed")
OUTPUT_CUT = "OutputCut"  # the reason of a succeeded pod whose termination message is not whole
_MESSAGE_LENGTH = 2000
_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")
_SIGNALLED = (128 + 9, 128 + 15)
_ONLY_FOR_RUNNING_PODS = ("TerminationByKubelet", "DeletionByPodGC")  # an eviction marks ended pods too
# The kubelet's reason for the exit code 137 that it makes up for a container that it cannot find.
_NOT_FOUND = "ContainerStatusUnknown"
_SET_WHILE_GATED = ("nodeSelector", "affinity", "tolerations")  # what the owner of a gate may add to


ReadExternal = Callable[[Object], object]


class PodStatus(NamedTuple):
    """The fields have the names of the pod columns that they fill."""

    phase: str
    exit_code: int | None = None
    reason: str = ""
    message: str = ""
    restarts: int = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None
    ready: bool = False
    output: str = ""


class ObservedPod(NamedTuple):
    ref: PodRef
    uid: str
    node: str
    request: Resources
    report: PodStatus
    job: UUID | None = None  # if it is ours
    has_finalizer: bool = False
    has_controller: bool = False
    terminating: bool = False
    is_half_deleted: bool = False  # only the API server's last step is left, which a cut request skips
    deleted: bool = False
    rejected: bool = False  # by the kubelet's admission
    has_sandbox: bool = False  # so its volumes are mounted and its network is up
    interruption: str = ""  # what stopped it before it could end by itself
    traits: PodInfo | None = None  # if it is not ours
    external: object = None  # what the caller has read of it, if it is not ours but is ours to place
    nominated_node: str = ""  # where another scheduler is making room for it
    pending: PendingPod | None = None  # if autoscaling follows it
    gates: tuple[str, ...] = ()  # these two are read only while a pod of ours has no node
    constraints: Object | None = None
    helpers: HelperStatus | None = None  # if it has containers for its code or artifacts
    shared_gpu: SharedGpu | None = None  # if it has a share of a device plugin's GPU, or holds that GPU

    @property
    def holds_space(self) -> bool:
        return bool(self.node) and not self.deleted and self.report.phase not in ENDED

    @property
    def is_as_placed(self) -> bool:
        """Whether the pod is on its node and nothing has happened to it yet."""
        return self.holds_space and self.report.phase == "Pending" and not self.terminating


def owning_job(pod: Object, installation: str) -> UUID | None:
    labels = pod["metadata"].get("labels") or {}
    if labels.get(INSTALLATION_LABEL) != installation:
        return None
    try:
        return UUID(labels.get(JOB_ID_LABEL, ""))
    except ValueError:
        return None


def observe_pod(
    pod: Object, installation: str, deleted: bool = False, read_external_pod: ReadExternal = lambda pod: None
) -> ObservedPod:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status") or {}
    ref = PodRef(metadata["namespace"], metadata["name"])
    basics = ref, metadata["uid"], spec.get("nodeName", ""), pod_request(spec, status)
    job = owning_job(pod, installation)
    external = None if job else read_external_pod(pod)
    if job is None and external is None:
        report = PodStatus(status.get("phase", "Pending"))
        return ObservedPod(
            *basics,
            report,
            deleted=deleted,
            traits=PodInfo.from_manifest(pod),
            nominated_node=_nominated_node(pod, installation),
            pending=read_pending_pod(pod, installation),
            shared_gpu=read_shared_gpu(pod, installation),
        )
    report, is_unbound = _report(spec, status), bool(job) and not spec.get("nodeName")
    helpers = read_helpers(metadata, spec, status) if job else None
    if helpers and helpers.holds_artifacts and report.phase == "Running":
        report = report._replace(finished_at=_end_of_containers(spec, status))
    return ObservedPod(
        *basics,
        report,
        job,
        has_finalizer=FINALIZER in (metadata.get("finalizers") or ()),
        has_controller=any(each.get("controller") for each in metadata.get("ownerReferences") or ()),
        terminating="deletionTimestamp" in metadata,
        is_half_deleted=metadata.get("deletionGracePeriodSeconds") == 0 and not metadata.get("finalizers"),
        deleted=deleted,
        rejected=_was_rejected(status) or bool(helpers and has_given_up(status)),
        has_sandbox=report.phase != "Pending" or _has_sandbox(status),
        interruption=_interruption(metadata, status, report, deleted),
        traits=None if job else PodInfo.from_manifest(pod),
        external=external,
        gates=scheduling_gates(spec) if is_unbound else (),
        constraints={key: spec[key] for key in _SET_WHILE_GATED if key in spec} if is_unbound else None,
        helpers=helpers,
        shared_gpu=read_shared_gpu(pod, installation),
    )


def outline_pod(
    pod: Object, installation: str, deleted: bool, read_external_pod: ReadExternal
) -> ObservedPod:
    """Reads only the node, size and phase of a faulty pod, which still holds space and still ends."""
    spec = {key: pod["spec"][key] for key in ("nodeName", "schedulerName") if key in pod["spec"]}
    status = {"phase": (pod.get("status") or {}).get("phase", "Pending")}
    outline = observe_pod(pod | {"spec": spec, "status": status}, installation, deleted, read_external_pod)
    with suppress(Exception):
        outline = outline._replace(request=pod_request(pod["spec"]))
    return outline


def _nominated_node(pod: Object, installation: str) -> str:
    """A pod may keep the field after it has been bound, deleted or failed."""
    metadata, status = pod["metadata"], pod.get("status") or {}
    if pod["spec"].get("nodeName") or "deletionTimestamp" in metadata or status.get("phase") in ENDED:
        return ""
    is_ours = (metadata.get("labels") or {}).get(INSTALLATION_LABEL) == installation
    return "" if is_ours else str(status.get("nominatedNodeName", ""))


def _report(spec: Object, status: Object) -> PodStatus:
    phase = status.get("phase", "Pending")
    phase = phase if phase in (*ENDED, "Running") else "Pending" if phase == "Pending" else "Running"
    main = status.get("containerStatuses") or []
    every = (status.get("initContainerStatuses") or []) + main
    starts = [at for each in main for state in _states(each) if (at := _time(state.get("startedAt")))]
    report = PodStatus(phase, restarts=sum(each.get("restartCount", 0) for each in every))
    report = report._replace(started_at=min(starts, default=None))
    if phase == "Running" and not starts and any(each.get("lastState") for each in main):
        report = report._replace(phase="Pending")  # every try at starting its command has failed
    report = report._replace(
        ready=report.phase == "Running" and all(each.get("ready", True) for each in main)
    )
    if phase in ENDED:
        sidecars = {each["name"] for each in spec.get("initContainers") or () if is_sidecar(each)}
        return _with_outcome(report, spec, status, [each for each in every if each["name"] not in sidecars])
    for container in every:
        waiting = (container.get("state") or {}).get("waiting") or {}
        if waiting.get("reason") not in (None, *_ORDINARY_WAITS):
            message = _sentence(f"container {container['name']}", waiting["reason"], waiting.get("message"))
            return report._replace(reason=waiting["reason"], message=message, ready=False)
    return report


def _end_of_containers(spec: Object, status: Object) -> datetime | None:
    """When a pod's own containers all ended for good. It counts as running until its sidecars have too."""
    ends = [(each.get("state") or {}).get("terminated") for each in status.get("containerStatuses") or ()]
    if not all(end and (spec.get("restartPolicy") == "Never" or not end.get("exitCode")) for end in ends):
        return None
    return max(filter(None, (_time(end.get("finishedAt")) for end in ends if end)), default=None)


def _with_outcome(report: PodStatus, spec: Object, status: Object, containers: list[Object]) -> PodStatus:
    ends = [
        (each["name"], end) for each in containers if (end := (each.get("state") or {}).get("terminated"))
    ]
    report = report._replace(
        finished_at=max(filter(None, (_time(e.get("finishedAt")) for _, e in ends)), default=None)
    )
    if report.phase == "Succeeded":
        messages = {name: end["message"] for name, end in ends if end.get("message")}
        report = report._replace(exit_code=0)
        return _with_output(report, spec, messages) if messages else report
    reason, message = status.get("reason", ""), _sentence(status.get("reason"), status.get("message"))
    if failures := [
        (name, end) for name, end in ends if end.get("exitCode") and end.get("reason") != _NOT_FOUND
    ]:
        name, end = min(failures, key=lambda failure: failure[1].get("finishedAt") or "~")
        cause = f" ({end['reason']})" if end.get("reason") not in (None, "Error") else ""
        what = (
            "could not start" if end.get("reason") == "StartError" else f"exited with code {end['exitCode']}"
        )
        exit_text = _sentence(f"container {name} {what}{cause}", end.get("message"))
        return report._replace(
            exit_code=end["exitCode"],
            reason=reason or end.get("reason", "Error"),
            message=message or exit_text,
        )
    return report._replace(reason=reason, message=message or _without_exit_code(containers))


def _without_exit_code(containers: list[Object]) -> str:
    """The kubelet gives a container that it has lost a last state, and one that never ran none."""
    for each in containers:
        if ((each.get("state") or {}).get("terminated") or {}).get("reason") == _NOT_FOUND:
            what = "was lost, and its exit code with it" if each.get("lastState") else "never started"
            return f"container {each['name']} {what}"
    return "the cluster gave no cause"


def _has_sandbox(status: Object) -> bool:
    """Before Kubernetes 1.29 there is no condition for it, and only an init container that runs shows it."""
    for each in status.get("conditions") or ():
        if each["type"] == "PodReadyToStartContainers":
            return bool(each["status"] == "True")
    return any("running" in (each.get("state") or ()) for each in status.get("initContainerStatuses") or ())


def _with_output(report: PodStatus, spec: Object, messages: dict[str, str]) -> PodStatus:
    """A kubelet leaves no sign of having cut a message, so one that fills its room counts as cut."""
    names = (each["name"] for each in reversed(all_containers(spec)))  # the statuses are sorted by name
    name = next((each for each in names if each in messages), max(messages))
    output, limit = messages[name], termination_limit(spec)
    if len(output.encode()) < limit:
        return report._replace(output=output.replace("\0", ""))
    message = (
        f"the termination message of container {name} was cut: "
        f"in this pod, Kubernetes keeps it whole only if it has fewer than {limit:,} bytes"
    )
    return report._replace(reason=OUTPUT_CUT, message=message)


def _was_rejected(status: Object) -> bool:
    reason, message = status.get("reason", ""), status.get("message", "")
    return status.get("phase") == "Failed" and (
        reason.startswith("OutOf")
        or reason in ("NodeAffinity", "NodePorts", "NodeName", "TaintToleration", "UnexpectedAdmissionError")
        or reason in ("TopologyAffinityError", "SMTAlignmentError")
        or message.startswith("Pod was rejected")
    )


def _interruption(metadata: Object, status: Object, report: PodStatus, deleted: bool) -> str:
    """A container may exit 0 on SIGTERM, so a stopped pod's outcome counts only if it came first.

    The pod's last state must be enough to tell, since no scheduler may have watched it end.
    """
    condition: Object = next(
        (
            each
            for each in status.get("conditions") or ()
            if each["type"] == "DisruptionTarget" and each["status"] == "True"
        ),
        {},
    )
    is_terminating = "deletionTimestamp" in metadata
    if report.phase not in ENDED:
        was_stopped = is_terminating or deleted
    elif is_terminating or condition.get("reason") in _ONLY_FOR_RUNNING_PODS:
        was_stopped = _was_running_when_told(metadata, status, condition, report)
    else:
        was_stopped = bool(condition) and report.phase == "Failed"
    if not was_stopped:
        return ""
    cause = _sentence(condition.get("reason"), condition.get("message"))
    return cause or ("it was disrupted" if condition else "it was deleted from outside")


def _was_running_when_told(metadata: Object, status: Object, condition: Object, report: PodStatus) -> bool:
    """From Kubernetes 1.33, a kubelet's last call moves the deletion's time to after the pod's end."""
    if report.phase == "Failed" and condition.get("reason") in _ONLY_FOR_RUNNING_PODS:
        return True
    told_at = [_time(condition.get("lastTransitionTime"))]
    if deadline := _time(metadata.get("deletionTimestamp")):
        # A deletion begins a new generation, and a pod that had ended before it gets no new status.
        if status.get("observedGeneration", 0) >= metadata.get("generation", math.inf):
            return True
        told_at.append(deadline - timedelta(seconds=metadata.get("deletionGracePeriodSeconds") or 0))
    first = min(filter(None, told_at), default=None)
    if first is None or report.finished_at is None:
        has_own_cause = report.exit_code is not None or bool(report.reason)
        return report.phase == "Failed" and (bool(condition) or not has_own_cause)
    # Times are whole seconds. Within one, only a death by signal is blamed on the deletion.
    return report.finished_at > first or (report.finished_at == first and report.exit_code in _SIGNALLED)


def _states(container: Object) -> list[Any]:
    return [state for key in ("state", "lastState") for state in (container.get(key) or {}).values()]


def _time(text: str | None) -> datetime | None:
    """A container that never started is dated 1970."""
    return datetime.fromisoformat(text) if text and not text.startswith("1970") else None


def _sentence(*parts: str | None) -> str:
    return ": ".join(part.strip() for part in parts if part).replace("\0", "")[:_MESSAGE_LENGTH]
