"""Whether a user may run a job in its queue."""

from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy

from batchyard.accounts.models import User
from batchyard.cluster.back_end import back_end
from batchyard.cluster.interface import Object
from batchyard.cluster.pod_spec import grace_seconds
from batchyard.cluster.user_secrets import RESERVED
from batchyard.core.errors import Forbidden, Problem
from batchyard.custom_resources.users import namespace_of
from batchyard.jobs.admission.references import SECRET, references_in
from batchyard.jobs.spec import JobManifest
from batchyard.jobs.state import JobState
from batchyard.manifests.field import Field, nearest
from batchyard.manifests.kinds import Admitted, in_namespace
from batchyard.queues.permissions import Permissions
from batchyard.queues.rules import (
    CRITICAL_CLASSES,
    CRITICAL_NAMESPACE,
    CRITICAL_PRIORITY,
    PRIVILEGES,
    SHARED_NAMESPACE,
    grace_periods_in,
    is_critical,
    privileges_in,
    refusal,
)
from batchyard.queues.scheduling import Policy
from batchyard_scheduler.model.reason import Reason

Objection = tuple[Field, str]  # a place in the admitted manifest, and what is wrong there


def fit_to_queue(policy: Policy, job: Admitted[JobManifest]) -> Admitted[JobManifest]:
    """Gives the job its queue's only namespace, and leaves out the pull Secrets that it may not use.

    A kubelet too goes on without a pull Secret that it cannot find, and published manifests rely on that.
    """
    queue = job.manifest["spec"]["queue"]
    job = in_namespace(job, policy.namespace_for(queue))
    rules, namespace = policy.rules(queue), job.manifest["metadata"]["namespace"]
    for number, task in enumerate(job.manifest["spec"]["tasks"]):
        named = task["template"]["spec"].get("imagePullSecrets", [])
        if barred := [each for each in named if not rules.has_secret(namespace, each.get("name", ""))]:
            job = job._replace(manifest=deepcopy(job.manifest))
            pod = Field(job.manifest)["spec"]["tasks"].items()[number]["template"]["spec"]
            pod.value["imagePullSecrets"] = [each for each in named if each not in barred]
            cause = refusal(queue, f"the Secret {barred[0].get('name', '')}", "secrets")
            _as_written(job, pod["imagePullSecrets"]).warn(f"is left out, since {cause}")
    return job


def check_permitted(permissions: Permissions, job: Admitted[JobManifest], priority: int, owner: User) -> None:
    """A queue's rules bind site admins too: what a queue allows can be read from it."""
    forbid(job, _objections(permissions, Field(job.manifest), priority, owner))


def check_secrets(owner: User, job: Admitted[JobManifest]) -> None:
    """A name in `secrets` always means the secret of the job's owner."""
    if not (named := Field(job.manifest)["spec"]["secrets"].items()):
        return
    if namespace_of(owner.username):
        message = "are a person's, and an object has none; name a Secret of its namespace in the pod template"
        _as_written(job, Field(job.manifest)["spec"]["secrets"]).fail(message)
    held = set(owner.secrets.values_list("name", flat=True))
    for each in named:
        if each.value not in held:
            hint = nearest(each.value, held) or f"; make it with `batchyard secret set {each.value}`"
            _as_written(job, each).fail(f"{owner.username} has no secret {each.value}{hint}")


def check_adopted(
    policy: Policy, queue: str, namespace: str, pod_spec: Object, priority: int | None
) -> Reason | None:
    """Why the queue does not take another operator's pod.

    Only the rules that protect other queues apply. The rest guard what Batchyard makes with its own rights.
    """
    rules = policy.rules(queue)
    if not rules.adopts_from(namespace):
        return Reason("NamespaceNotAllowed", refusal(queue, f"the namespace {namespace}", "namespaces"))
    if priority is not None and rules.max_priority is not None and priority > rules.max_priority:
        what = f"priority {priority}, above {rules.max_priority}"
        return Reason("PriorityNotAllowed", refusal(queue, what, "maxPriority"))
    privilege = "criticalPriority"
    if privilege not in rules.allow and is_critical(
        namespace, priority or 0, [pod_spec.get("priorityClassName")]
    ):
        return Reason(
            "PriorityNotAllowed", refusal(queue, PRIVILEGES[privilege], f"allow to hold {privilege}")
        )
    if grace_seconds(pod_spec) > rules.max_grace_seconds:
        what = f"a grace period above {rules.max_grace_seconds:.0f} s"
        return Reason("GracePeriodNotAllowed", refusal(queue, what, "maxGracePeriod"))
    return None


def cluster_priority_class(policy: Policy, job: JobState, values: Mapping[str, int]) -> str:
    """The job's priority class, if the cluster has one of that name whose value the queue would allow."""
    name = job.spec.get("priorityClassName", "")
    if not name and policy.value_of(policy.default_class) == job.priority:
        name = policy.default_class
    value, rules = values.get(name), policy.rules(job.queue)
    if value is None or (rules.max_priority is not None and value > rules.max_priority):
        return ""
    return name if value < CRITICAL_PRIORITY or "criticalPriority" in rules.allow else ""


def forbid(job: Admitted[JobManifest], objections: Iterable[Objection]) -> None:
    problems: list[Problem] = [_as_written(job, place).problem(message) for place, message in objections]
    if problems:
        raise Forbidden(*problems)


def runs_as_the_server() -> bool:
    """Whether a job's commands can read all that the server can, such as the admin's token."""
    return back_end().pods_share_host


def _as_written(job: Admitted[JobManifest], place: Field) -> Field:
    """Finds a field of the admitted manifest in the written one, so that an error can give its line."""
    written = job.origin["spec"]
    top = written.path if place.path[0] == "spec" else (*job.origin.path, place.path[0])
    return Field(None, (*top, *place.path[1:]), written.document)


def _objections(permissions: Permissions, job: Field, priority: int, owner: User) -> Iterator[Objection]:
    spec, namespace = job["spec"], job["metadata"]["namespace"]
    queue = spec["queue"].text()
    if not permissions.may_submit(queue):
        yield spec["queue"], permissions.not_a_submitter(queue)
        return
    if (own := namespace_of(permissions.user.username)) and own != namespace.value:
        yield namespace, f"an object of the namespace {own} cannot run a job in {namespace.value}"
    for place, what, key in _beyond_rules(permissions.policy, job, priority):
        yield place, refusal(queue, what, key)
    for kind, name, place in references_in(job.value):
        if kind == SECRET and RESERVED in name:  # whatever the queue allows, and for its owner too
            yield place, f"the Secret {name} holds a user's own secrets; name yours in spec.secrets"
    privileges = [each for task in spec["tasks"].items() for each in privileges_in(task["template"])]
    if namespace.value == CRITICAL_NAMESPACE:
        privileges.append(("criticalPriority", namespace))
    if priority >= CRITICAL_PRIORITY or spec["priorityClassName"].value in CRITICAL_CLASSES:
        privileges.append(("criticalPriority", spec["priorityClassName"]))
    if runs_as_the_server() and not owner.is_superuser:
        privileges.append(("localProcesses", spec["queue"]))
    for privilege, place in privileges:
        if privilege not in permissions.policy.rules(queue).allow:
            yield place, refusal(queue, PRIVILEGES[privilege], f"allow to hold {privilege}")


def _beyond_rules(policy: Policy, job: Field, priority: int) -> Iterator[tuple[Field, str, str]]:
    """Each place, with what it asks for and the key of `access` that would allow it."""
    spec, namespace = job["spec"], job["metadata"]["namespace"]
    rules = policy.rules(spec["queue"].text())
    if not rules.has_namespace(namespace.text()):
        yield namespace, f"the namespace {namespace.text()}", "namespaces"
    highest = rules.max_priority
    if highest is not None and priority > highest:
        yield spec["priorityClassName"], f"priority {priority}, above {highest}", "maxPriority"
    for template in (task["template"] for task in spec["tasks"].items()):
        pod = template["spec"]
        account = pod["serviceAccountName" if pod["serviceAccountName"].text() else "serviceAccount"]
        if not rules.has_service_account(name := account.text("default")):
            yield account, f"the service account {name}", "serviceAccounts"
        if highest is not None and (name := pod["priorityClassName"].text()):
            value = CRITICAL_PRIORITY if name in CRITICAL_CLASSES else policy.value_of(name)
            if value is None or value > highest:
                yield pod["priorityClassName"], f"the pod priority {name}", "maxPriority"
        for period in grace_periods_in(template):
            if period.value > rules.max_grace_seconds:
                yield period, f"a grace period above {rules.max_grace_seconds:.0f} s", "maxGracePeriod"
    for kind, name, place in references_in(job.value, with_pull_secrets=False):
        if kind == SECRET and not rules.has_secret(namespace.text(), name):
            yield place, f"the Secret {name} of the shared namespace {SHARED_NAMESPACE}", "secrets"
