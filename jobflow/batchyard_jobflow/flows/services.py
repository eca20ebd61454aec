"""Starting flows. `actions` has the commands on those that exist."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from django.conf import settings
from django.db import IntegrityError, transaction
from django.utils import timezone

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.models import User
from batchyard.core.bulk import chunks
from batchyard.core.errors import Conflict, Forbidden
from batchyard.core.ids import new_id
from batchyard.jobs.access import fit_to_queue
from batchyard.jobs.authorship import Credit, check_authors
from batchyard.jobs.dependencies import Waiter, add_dependencies
from batchyard.jobs.state import AT_ONCE
from batchyard.jobs.submission import check_idempotency_key, check_job
from batchyard.leadership.wakeups import send_on_commit
from batchyard.manifests.field import Field, nearest
from batchyard.manifests.kinds import Admitted, Applied
from batchyard.manifests.model import ObjectMeta
from batchyard.queues.permissions import Permissions
from batchyard.webhooks.mail import warn_if_undeliverable
from batchyard_jobflow.flows.admission import written_steps
from batchyard_jobflow.flows.graph import running_order
from batchyard_jobflow.flows.launching import Launcher
from batchyard_jobflow.flows.mail import wishes_in
from batchyard_jobflow.flows.spec import FlowManifest, FlowSpec, StepSpec
from batchyard_jobflow.flows.step_jobs import is_sweep, metadata_for_jobs, sample_jobs
from batchyard_jobflow.flows.steps import open_step
from batchyard_jobflow.job_templates.services import credit_for
from batchyard_jobflow.models import Flow, FlowInput, FlowPhase, JobTemplate, Step, StepPhase


class Provenance(NamedTuple):
    """Where a flow comes from, if its user has not just sent it."""

    parent: str = ""
    authors: Sequence[User] = ()  # of the flow that it is a clone of
    template_owners: Mapping[str, int] = {}  # as its schedule or its original knows them
    is_scheduled: bool = False


_SENT = Provenance()


def start_flow(
    user: User,
    admitted: Admitted[FlowManifest],
    idempotency_key: str | None = None,
    provenance: Provenance = _SENT,
) -> tuple[Flow, bool]:
    """Gives the flow, and whether an earlier request with this key had made it."""
    if idempotency_key is not None:
        check_idempotency_key(idempotency_key)
    if earlier := _started_with(user, idempotency_key, admitted):
        return earlier, True
    while admitted.has_generated_name and Flow.objects.filter(name=admitted.name).exists():
        admitted = admitted.renamed()
    try:
        return _create(user, admitted, idempotency_key, provenance), False
    except IntegrityError:
        if earlier := _started_with(user, idempotency_key, admitted):
            return earlier, True
        message = f"an unfinished flow of yours is named {admitted.name}; abort it or use another name"
        raise Conflict(admitted.origin["metadata"]["name"].problem(message)) from None


def apply_flows(user: User, batch: list[Admitted[FlowManifest]]) -> list[Applied]:
    """A flow that this user has already started just so, and that has not finished, is left alone."""
    applied = []
    for each in batch:
        alike = Flow.objects.filter(name=each.name, finished_at=None, owner=user, digest=each.digest)
        same = None if each.has_generated_name else alike.first()
        flow = same or start_flow(user, each)[0]
        applied.append(Applied("JobFlow", flow.name, "unchanged" if same else "created", str(flow.id)))
    return applied


def check_flow(
    user: User, written: Field, spec: FlowSpec, metadata: ObjectMeta, provenance: Provenance = _SENT
) -> tuple[dict[str, JobTemplate], str]:
    """Refuses what would be refused if its steps started now. Gives its templates, and its queue."""
    usable = JobTemplate.objects.visible_to(user).filter(namespace=metadata["namespace"])
    named = (
        each
        for names in chunks({step["template"] for step in spec["steps"] if "template" in step}, 900)
        for each in usable.filter(name__in=names).select_related("author", "owner")
    )
    templates = _meant(user, named, provenance.template_owners)
    places = written_steps(written)
    for place, step in zip(places, spec["steps"], strict=True):
        if (name := step.get("template")) and name not in templates:
            hint = nearest(name, list(usable.values_list("name", flat=True)[:1000]))
            (place["template"] or place["name"]).fail(
                f"step {step['name']} needs the JobTemplate {name}, "
                f"but namespace {metadata['namespace']} has none{hint}"
            )
    for template in templates.values() if provenance.is_scheduled else ():
        _check_owner(user, template, provenance.template_owners.get(template.name))
    permissions, queues = Permissions(user), set()
    policy = permissions.policy
    writers = [Credit(author, f"flow {metadata['name']}") for author in provenance.authors]
    manifests = {name: each.manifest for name, each in templates.items()}
    if wishes_in(spec, manifests.values()):
        warn_if_undeliverable(user, written["mail"])
    for step, job in sample_jobs(places, spec, metadata, manifests):
        if job:
            check_job(permissions, fit_to_queue(policy, job))
            credits = [credit_for(templates[step["template"]])] if "template" in step else []
            check_authors(user, job, writers + credits, is_draft=True)
        queues.add(job.manifest["spec"]["queue"] if job else "")
    common = (each.name for each in policy.tree.path(min(queues))) if all(queues) else ()
    return templates, next((top for top in common if all(policy.tree.is_within(q, top) for q in queues)), "")


def _meant(user: User, named: Iterable[JobTemplate], owners: Mapping[str, int]) -> dict[str, JobTemplate]:
    """Of several templates with one name: the one that was used before, or the user's own, or the oldest."""

    def rank(each: JobTemplate) -> tuple[Any, ...]:
        return each.owner_id != owners.get(each.name), each.owner_id != user.pk, each.created_at, each.id

    return {each.name: each for each in sorted(named, key=rank, reverse=True)}


def _check_owner(user: User, template: JobTemplate, expected: int | None) -> None:
    """Anybody can take the name of a deleted template, and a schedule must not follow it there unseen."""
    if (
        expected not in (None, template.owner_id)
        and template.owner != user
        and not template.owner.is_superuser
    ):
        raise Forbidden(
            f"template {template.name} has been deleted and made again by {template.owner.username}; "
            "read it, and apply the cronjob again to use it"
        )


def _started_with(user: User, key: str | None, admitted: Admitted[FlowManifest]) -> Flow | None:
    flow = Flow.objects.filter(owner=user, idempotency_key=key).first() if key else None
    if flow and flow.digest != admitted.digest:
        raise Conflict(
            f"this Idempotency-Key was used for a different manifest, that of flow {flow.id}",
            code="IdempotencyKeyReused",
        )
    return flow


def _create(
    user: User, admitted: Admitted[FlowManifest], idempotency_key: str | None, provenance: Provenance
) -> Flow:
    metadata, spec = admitted.manifest["metadata"], admitted.manifest["spec"]
    templates, queue = check_flow(user, admitted.origin["spec"], spec, metadata, provenance)
    inputs: dict[str, Any] = {"manifest": admitted.manifest, "queue": spec.get("queue", "")}
    inputs |= {f"params.{each['name']}": each["default"] for each in spec["parameters"]}
    inputs |= {f"template/{name}": each.manifest for name, each in templates.items()}
    inputs |= {f"forEach/{each['name']}": each["forEach"] for each in spec["steps"] if "forEach" in each}
    if "code" in spec:
        inputs["code"] = spec["code"]
    if is_sweep(spec):
        inputs["metadata"] = metadata_for_jobs(spec, metadata)
    if templates:
        inputs["templateOwners"] = {name: each.owner_id for name, each in templates.items()}
    authors = {f"template/{name}": {each.author_id} for name, each in templates.items()}
    authors["manifest"] = {each.pk for each in provenance.authors}
    with transaction.atomic():
        flow: Flow = Flow.objects.create(
            id=new_id(),
            name=admitted.name,
            namespace=metadata["namespace"],
            owner=user,
            queue=queue,
            parent=provenance.parent,
            labels=metadata.get("labels", {}),
            digest=admitted.digest,
            idempotency_key=idempotency_key,
            aborts_on_failure=bool(spec["policies"]),
            deletes_jobs=spec["jobRetainPolicy"] == "delete",
            phase=FlowPhase.SUSPENDED if spec.get("suspend") else FlowPhase.PENDING,
            counts={phase.value: 0 for phase in StepPhase} | {StepPhase.PENDING.value: len(spec["steps"])},
            item_counts={} if is_sweep(spec) else None,
            due_at=AT_ONCE,
            awaits="after" in spec,
        )
        if "after" in spec:
            place = admitted.origin["spec"]["after"]
            add_dependencies(user, [Waiter("flow", flow.id, flow.namespace, spec["after"], place)])
        FlowInput.objects.bulk_create(
            FlowInput(flow=flow, key=key, content=each, authors=sorted(authors.get(key, set()) - {user.pk}))
            for key, each in inputs.items()
        )
        Step.objects.bulk_create(_steps(flow, spec["steps"]), batch_size=500)
        if flow.is_sweep:  # so that the answer has its size, and its table can be read at once
            step = flow.steps.get()
            open_step(flow, step, Launcher(flow).fan_out(step), timezone.now())
            flow.save(update_fields=["counts", "item_counts"])
        after = {"id": str(flow.id), "parent": flow.parent, "phase": flow.phase}
        audit(user.username, AuditedChange("submit", "JobFlow", flow.name, queue, None, after))
        send_on_commit(settings.OUTBOX_TASK)
    return flow


def _steps(flow: Flow, definitions: list[StepSpec]) -> list[Step]:
    steps = {
        each["name"]: Step(
            flow=flow,
            name=each["name"],
            definition=each | {"forEach": True} if "forEach" in each else each,
            dependents=[],
            awaited=len(each["dependsOn"]),
        )
        for each in definitions
    }
    for each in definitions:
        for other in each["dependsOn"]:
            steps[other].dependents.append(each["name"])
    return [steps[name] for name in running_order(definitions)]
