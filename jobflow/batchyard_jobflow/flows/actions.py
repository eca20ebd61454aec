"""What a user can tell a flow to do. A command that is done already changes nothing."""

from collections.abc import Callable
from itertools import count
from typing import Any

from django.conf import settings
from django.db import transaction

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.models import User
from batchyard.core.errors import Conflict
from batchyard.jobs.admission.edits import RESIZING
from batchyard.jobs.dependencies import drop_dependencies, without_spent
from batchyard.jobs.hooks import hooks_for
from batchyard.jobs.lifecycle import commands
from batchyard.jobs.management import change_all
from batchyard.jobs.outbox import DELETED, notify, tell_waiters
from batchyard.leadership.wakeups import send_on_commit
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import admit
from batchyard.manifests.metadata import MAX_LABEL
from batchyard_jobflow.declared import check_may_change
from batchyard_jobflow.flows.cleanup import begin_cleanup
from batchyard_jobflow.flows.engine import Engine, advancing
from batchyard_jobflow.flows.items import jobs_under_way
from batchyard_jobflow.flows.retrying import give_resources, retry_flow
from batchyard_jobflow.flows.services import Provenance, start_flow
from batchyard_jobflow.job_templates.parameters import values_for
from batchyard_jobflow.models import Flow, FlowPhase, Halt


def command_flow(user: User, flow: Flow, command: str, arguments: Field | None = None) -> Flow:
    """Only `retry` takes arguments."""
    check_may_change(user, flow)
    given = (arguments or Field(None)).only(*(RESIZING if command == "retry" else ()))
    resources = {key: each.value for key, each in given.entries() if each}
    with advancing(flow.id) as engine:
        before = _audited(engine.flow)
        if resources:
            give_resources(engine.flow, resources)
        COMMANDS[command](engine, user.username)
        after = _audited(engine.flow) | ({"resources": resources} if resources else {})
        audit(user.username, AuditedChange(command, "JobFlow", flow.name, flow.queue, before, after))
        send_on_commit(settings.OUTBOX_TASK)
    return engine.flow


def clone_flow(user: User, flow: Flow, arguments: Field) -> Flow:
    """A new run, with today's templates. A name that is in use gets a number, or is generated anew."""
    manifest = flow.manifest
    manifest["spec"].pop("suspend", None)
    if after := without_spent(flow.id, manifest["spec"].pop("after", ())):
        manifest["spec"]["after"] = after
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
        under_way = (job for step in flow.steps.filter(open_items__gt=0) for job in jobs_under_way(step))
        change_all(dict.fromkeys(under_way, commands.delete) | begin_cleanup(flow, by, deletes=True), by)
        notify([(flow.parent, flow.id)] if flow.parent else [])
        audit(by, AuditedChange("delete", "JobFlow", flow.name, flow.queue, _audited(flow)))
        tell_waiters(flow.id, DELETED)
        drop_dependencies(flow.id)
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


def _audited(flow: Flow) -> dict[str, Any]:
    return {"id": str(flow.id), "phase": str(flow.phase), "halt": str(flow.halt)}


def _unfinished(flow: Flow, verb: str) -> Flow:
    if flow.finished_at:
        raise Conflict(f"flow {flow.name} is {flow.phase}, so it cannot be {verb}")
    return flow


COMMANDS: dict[str, Callable[[Engine, str], None]] = {
    "suspend": _suspend,
    "resume": _resume,
    "abort": _abort,
    "retry": lambda engine, by: retry_flow(engine.flow),
}
