"""The controller's transactions. A target and its object's record always change together."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime

import orjson
from django.db import transaction

from batchyard.cluster.interface import Object
from batchyard.controller.objects.interface import FinalRefusal, ObjectKind, Request
from batchyard.controller.objects.status import LONGEST_MESSAGE
from batchyard.core.errors import ApiError, Conflict, Invalid, TooLarge
from batchyard.custom_resources.models import CustomObject, TargetChange
from batchyard.custom_resources.users import user_for
from batchyard.leadership.lease import Term
from batchyard.manifests.field import Field
from batchyard.manifests.reader import read_documents

CHANGES_PER_READ = 900
_WARNINGS_KEPT = 10
_HEAD = ("apiVersion", "kind", "metadata")


def version_of(kind: ObjectKind, item: Object) -> str:
    """Changes with every edit that counts. A job's labels are read once, when it is submitted."""
    metadata = item["metadata"]
    if kind.handler.runs_once:
        return str(metadata["generation"])
    parts = [metadata.get(key) for key in ("generation", "labels", "annotations")]
    return hashlib.sha256(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS)).hexdigest()


def new_record(kind: ObjectKind, item: Object, cluster: str) -> CustomObject:
    metadata = item["metadata"]
    return CustomObject(
        metadata["uid"],
        kind.resource,
        kind.name,
        metadata.get("namespace", ""),
        metadata["name"],
        cluster,
        datetime.fromisoformat(metadata["creationTimestamp"]),
    )


def apply(
    term: Term, kind: ObjectKind, item: Object, record: CustomObject, get: Callable[[str], Object]
) -> None:
    """Stores what the object asks for, or raises and stores nothing. Either way `record` is spent."""
    is_first = record.applied is None
    with term.fenced():
        if is_first and not kind.handler.runs_once:
            _inherit(record)
        elif is_first and (earlier := (item.get("status") or {}).get("id")):
            raise FinalRefusal(
                f"it was submitted before, as {earlier}, which this installation's database does not know; "
                "delete the object and create it again to run it"
            )
        manifest = _manifest_of(kind, item)
        applied = orjson.dumps({key: each for key, each in manifest.value.items() if key not in _HEAD})
        record.target = kind.handler.apply(Request(user_for(record.namespace), manifest, record, item, get))
        _check_only_manager(record)
        if is_first or not kind.handler.runs_once:
            warnings = dict.fromkeys(str(each)[:LONGEST_MESSAGE] for each in manifest.document.warnings)
            record.warnings = list(warnings)[:_WARNINGS_KEPT]
        record.applied, record.version = orjson.loads(applied), version_of(kind, item)
        record.reason, record.message, record.is_final = "", "", False
        record.save(force_insert=record._state.adding)


def refuse(term: Term, record: CustomObject, version: str, reason: str, message: str, is_final: bool) -> None:
    outcome = version, reason, message[:LONGEST_MESSAGE], is_final
    if outcome != (record.version, record.reason, record.message, record.is_final):
        record.version, record.reason, record.message, record.is_final = outcome
        with term.fenced():
            record.save()


def remove(term: Term, kind: ObjectKind, uid: str, with_target: bool) -> bool:
    """Forgets an object that has gone. Returns False if its target cannot be removed yet."""
    with term.fenced():
        rows = CustomObject.objects.filter(uid=uid)
        record = rows.first()
        try:
            if record and with_target and record.target and not record.took_over:
                with transaction.atomic():
                    kind.handler.remove(user_for(record.namespace), record)
        except ApiError as error:
            rows.update(is_deleted=True, message=str(error))
            return False
        rows.delete()
        return True


def set_served(term: Term, kind: ObjectKind, is_served: bool) -> None:
    """While its object is not served a target can be edited, so the object is applied again afterwards."""
    rows = CustomObject.objects.filter(resource=kind.resource, is_served=not is_served)
    if rows.exists():
        with term.fenced():
            rows.update(is_served=is_served, **({} if kind.handler.runs_once else {"version": ""}))


def set_unserved_apart_from(term: Term, resources: Iterable[str]) -> None:
    rows = CustomObject.objects.filter(is_served=True).exclude(resource__in=list(resources))
    if rows.exists():
        with term.fenced():
            rows.update(is_served=False)


def take_changes(term: Term) -> list[str]:
    """The targets that have changed. Each one's final phase is kept, since the target may be deleted."""
    rows = list(
        TargetChange.objects.order_by("id").values_list("id", "target", "final_phase")[:CHANGES_PER_READ]
    )
    by_phase = defaultdict(list)
    for target, phase in {target: phase for _, target, phase in rows}.items():
        by_phase[phase].append(target)
    if rows:
        with term.fenced():
            for phase, targets in by_phase.items():
                CustomObject.objects.filter(target__in=targets).exclude(final_phase=phase).update(
                    final_phase=phase
                )
            TargetChange.objects.filter(id__in=[key for key, _, _ in rows]).delete()
    return [target for _, target, _ in rows]


def _manifest_of(kind: ObjectKind, item: Object) -> Field:
    """Read as a request's body is, with the same limits. Lines would mean nothing to the user."""
    try:
        [read] = read_documents(orjson.dumps(item | {"status": None}), "")
    except (Invalid, TooLarge) as error:
        raise FinalRefusal(*error.problems) from None
    except orjson.JSONEncodeError:
        raise FinalRefusal("it is nested too deeply") from None
    del read.value["status"]
    return Field(kind.to_manifest(read.value))


def _inherit(record: CustomObject) -> None:
    """An object that replaces one of the same name takes its place, so that a queue keeps its roles."""
    named = CustomObject.objects.filter(
        resource=record.resource, namespace=record.namespace, name=record.name
    )
    if earlier := named.exclude(uid=record.uid).exclude(target="").first():
        record.target, record.took_over, record.applied = earlier.target, earlier.took_over, earlier.applied
        earlier.delete()


def _check_only_manager(record: CustomObject) -> None:
    """Volcano's object and ours may have the same name."""
    others = CustomObject.objects.filter(kind=record.kind, target=record.target).exclude(uid=record.uid)
    if record.target and (other := others.first()):
        if other.is_served and not other.is_deleted:
            raise Conflict(f"the object {other.kubectl_arguments} manages a {record.kind} of this name")
        other.delete()
