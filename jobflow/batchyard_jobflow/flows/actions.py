"""What a user can tell a flow to do. A command that is done already changes nothing."""

from collections import Counter
from collections.abc import Callable
from itertools import count

from django.conf import settings
from django.db import IntegrityError, transaction
from django.db.models import QuerySet

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.models import User
from batchyard.core.bulk import chunks
from batchyard.core.errors import Conflict
from batchyard.jobs.hooks import hooks_for
from batchyard.jobs.lifecycle import commands
from batchyard.jobs.management import change_all
from batchyard.jobs.models import Job
from batchyard.jobs.outbox import notify
from batchyard.leadership.wakeups import send_on_commit
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import admit
from batchyard.manifests.metadata import MAX_LABEL
from batchyard_jobflow.declared import check_may_change
from batchyard_jobflow.flows.engine import Engine, advancing
from batchyard_jobflow.flows.services import Provenance, start_flow
from batchyard_jobflow.job_templates.parameters import values_for
from batchyard_jobflow.models import EarlierJob, Flow, FlowPhase, Halt, Item, Step, StepPhase


def command_flow(user: User, flow: Flow, command: str) -> Flow:
    check_may_change(user, flow)
    with advancing(flow.id) as engine:
        before = _audited(engine.flow)
        COMMANDS[command](engine, user.username)
        audit(
            user.username,
            AuditedChange(command, "JobFlow", flow.name, flow.queue, before, _audited(engine.flow)),
        )
        send_on_commit(settings.OUTBOX_TASK)
    return engine.flow


def clone_flow(user: User, flow: Flow, arguments: Field) -> Flow:
    """A new run, with today's templates. A name that is in use gets a number, or is generated anew."""
    manifest = flow.manifest
    manifest["spec"].pop("suspend", None)
    declared = manifest["spec"]["parameters"]
    values = values_for(declared, arguments.only("name", "parameters")["parameters"])
    manifest["spec"]["parameters"] = [each | {"default": values[each["name"]]} for each in declared]
    taken = Flow.objects.filter(namespace=flow.namespace, finished_at=None)
    names = (flow.name if n == 1 else f"{flow.name[: MAX_LABEL - 8]}-{n}" for n in count(1))
    free = (name for name in names if not taken.filter(name=name).exists())
    is_generated = "generateName" in manifest["metadata"]
    manifest["metadata"]["name"] = arguments["name"].text() or ("" if is_generated else next(free))
    earlier_authors = User.objects.filter(id__in=flow.inputs.get(key="manifest").authors)
    owners = flow.inputs.filter(key="templateOwners").values_list("content", flat=True).first()
    provenance = Provenance(authors=[flow.owner, *earlier_authors], template_owners=owners or {})
    return start_flow(user, admit(Field(manifest), ["JobFlow"], hooks_for(user)), provenance=provenance)[0]


def delete_flow(user: User, flow: Flow) -> None:
    check_may_change(user, flow)
    remove_flow(flow, user.username)


@transaction.atomic
def remove_flow(flow: Flow, by: str) -> None:
    """Deletes the flow and its jobs. No further step runs, not even an `always` one."""
    locked = Flow.objects.select_for_update().filter(id=flow.id)
    if locked.exists():
        jobs = Job.objects.filter(parent=flow.as_parent, deleted_at=None).values_list("id", flat=True)
        change_all(dict.fromkeys(jobs, commands.delete), by)
        notify([(flow.parent, flow.id)] if flow.parent else [])
        audit(by, AuditedChange("delete", "JobFlow", flow.name, flow.queue, _audited(flow)))
        locked.delete()


def _abort(engine: Engine, by: str) -> None:
    """The second time, it stops the `always` steps too."""
    if engine.flow.phase != FlowPhase.ABORTED:
        flow = _unfinished(engine.flow, "aborted")
        engine.halt(Halt.ALL if flow.halt else Halt.MOST, f"aborted by {by}")


def _suspend(engine: Engine, by: str) -> None:
    _unfinished(engine.flow, "suspended").phase = FlowPhase.SUSPENDED


def _resume(engine: Engine, by: str) -> None:
    if _unfinished(engine.flow, "resumed").phase == FlowPhase.SUSPENDED:
        engine.flow.phase = FlowPhase.PENDING


def _retry(engine: Engine, by: str) -> None:
    flow = engine.flow
    if flow.phase not in (FlowPhase.FAILED, FlowPhase.ABORTED):
        raise Conflict(f"flow {flow.name} is {flow.phase}; only a Failed or Aborted flow can be retried")
    phases = Counter(step.phase for step in _reset_steps(flow))
    flow.counts = {phase.value: phases[phase] for phase in StepPhase}
    flow.phase, flow.halt, flow.message, flow.finished_at = FlowPhase.PENDING, Halt.NONE, "", None
    try:
        with transaction.atomic():
            flow.save()
    except IntegrityError:
        raise Conflict(f"a later flow named {flow.name} has not finished; wait for it or abort it") from None


def _reset_steps(flow: Flow) -> list[Step]:
    """Resets the steps that did not complete, and all that come after them, so that they run again."""
    steps = {step.name: step for step in flow.steps.order_by("id")}
    again: dict[str, Step] = {}
    for step in steps.values():
        before = [steps[name] for name in step.definition["dependsOn"]]
        awaited = sum(each.name in again for each in before)
        if awaited or not (step.phase == StepPhase.COMPLETED or step.is_untaken):
            again[step.name] = step
            step.phase, step.awaited, step.is_untaken = StepPhase.PENDING, awaited, False
            step.message, step.culprit, step.outputs = "", "", {}
            step.started_at = step.finished_at = None
            step.unmet = next((each.name for each in before if each.is_untaken), "")
            step.save()
    for stale in chunks((step.id for step in again.values() if step.awaited), 900):
        _drop_items(Item.objects.filter(step__in=stale))
    return list(steps.values())


def _drop_items(items: QuerySet[Item]) -> None:
    earlier = [
        EarlierJob(step_id=step, job=each["id"], name=each["name"])
        for step, jobs in items.order_by("step", "index").values_list("step", "jobs")
        for each in jobs
    ]
    EarlierJob.objects.bulk_create(earlier, batch_size=300)
    items.delete()


def _audited(flow: Flow) -> dict[str, str]:
    return {"id": str(flow.id), "phase": str(flow.phase), "halt": str(flow.halt)}


def _unfinished(flow: Flow, verb: str) -> Flow:
    if flow.finished_at:
        raise Conflict(f"flow {flow.name} is {flow.phase}, so it cannot be {verb}")
    return flow


COMMANDS: dict[str, Callable[[Engine, str], None]] = {
    "suspend": _suspend,
    "resume": _resume,
    "abort": _abort,
    "retry": _retry,
}
