"""What a reservation must be in itself, and how the scheduler sees it."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NoReturn

from batchyard.manifests.durations import read_seconds
from batchyard.manifests.field import Field, nearest, show
from batchyard.manifests.kinds import API_VERSION, Admitted
from batchyard.manifests.metadata import dns_subdomain, read_labels, read_metadata
from batchyard.manifests.quantities import read_quota
from batchyard.queues.admission import queue_name
from batchyard.queues.spec import ReservationManifest, ReservationSpec
from batchyard_client.durations import parse_seconds
from batchyard_scheduler.model.gpu_models import split_name
from batchyard_scheduler.model.quantity import describe_amount
from batchyard_scheduler.model.queue import QueueTree
from batchyard_scheduler.model.reservation import Reservation
from batchyard_scheduler.model.resources import parse_resources
from batchyard_scheduler.model.selectors import equal_to

A_TIME = "a time with its zone, such as 2027-03-02T09:00:00+01:00"
_YEARS = range(2002, 2200)


def admit_reservation(manifest: Field) -> ReservationManifest:
    manifest.only("apiVersion", "kind", "metadata", "spec", "status")
    written = manifest["spec"].required().only("queue", "resources", "nodeSelector", "start", "end", "lend")
    spec: ReservationSpec = {"start": _read_time(written["start"]), "end": _read_time(written["end"])}
    if type(spec["start"]) is not type(spec["end"]):
        written["end"].fail("must be written as the start is: both times, or in a simulation both lengths")
    if seconds_of(spec["end"]) <= seconds_of(spec["start"]):
        written["end"].fail("must be after the start")
    if selector := read_labels(written["nodeSelector"]):
        spec["nodeSelector"] = selector
    if written["queue"].text():
        spec["queue"], spec["resources"] = queue_name(written["queue"]), _read_resources(written["resources"])
        spec["lend"] = written["lend"].boolean(True)
    else:
        for key in ("resources", "lend"):
            if written[key] and written[key].value != {}:
                written[key].fail(
                    "needs a queue; with none this is maintenance, which keeps whole nodes empty"
                )
        if not selector:
            written["nodeSelector"].warn("is empty, so this maintenance empties every node of the cluster")
    metadata = read_metadata(manifest["metadata"], dns_subdomain(manifest["metadata"]["name"]))
    return {"apiVersion": API_VERSION, "kind": "Reservation", "metadata": metadata, "spec": spec}


def seconds_of(time: str | float, zero: float = 0) -> float:
    """Since `zero`. A length is counted from there already."""
    return datetime.fromisoformat(time).timestamp() - zero if isinstance(time, str) else time


def for_scheduler(manifest: ReservationManifest, within: str = "", zero: float = 0) -> Reservation:
    spec = manifest["spec"]
    amounts = parse_resources(spec.get("resources"))
    return Reservation(
        manifest["metadata"]["name"],
        seconds_of(spec["start"], zero),
        seconds_of(spec["end"], zero),
        spec.get("queue", ""),
        {split_name(name)[0]: amount for name, amount in sorted(amounts.items())},
        equal_to(spec.get("nodeSelector")),
        max((split_name(name)[1] for name in amounts), default=""),
        spec.get("lend", False),
        within,
    )


def check_queue(tree: QueueTree, admitted: Admitted[ReservationManifest], known: Sequence[str]) -> None:
    if not (name := admitted.manifest["spec"].get("queue")):
        return
    if name not in known:
        admitted.origin["spec"]["queue"].fail(f"there is no queue {name}{nearest(name, known)}")
    for resource, amount in parse_resources(admitted.manifest["spec"].get("resources")).items():
        for queue in tree.path(name):
            limits = (
                queue.capability.get(split_name(resource)[0], amount),
                queue.model_capability.get(resource, amount),
            )
            if amount > min(limits):
                admitted.origin["spec"]["resources"][resource].fail(
                    f"is above the capability of queue {queue.name}: {describe_amount(resource, min(limits))}"
                )


def refuse(batch: Sequence[Admitted[ReservationManifest]], risks: Mapping[str, str]) -> NoReturn:
    """`risks` says, by name, why reservations could not be kept with this batch."""
    if own := next((each for each in batch if each.name in risks), None):
        key = "resources" if "queue" in own.manifest["spec"] else "nodeSelector"
        own.origin["spec"][key].fail(f"reservation {own.name} cannot be kept: {risks[own.name]}")
    name = min(risks)
    batch[-1].origin["spec"].fail(f"with it, reservation {name} could not be kept: {risks[name]}")


def _read_time(field: Field) -> str | float:
    text = str(field.required().value).strip()
    if parse_seconds(text) is not None:
        return float(read_seconds(field))
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        field.fail(f"must be {A_TIME}, not {show(field.value)}")
    if moment.tzinfo is None or moment.year not in _YEARS:
        field.fail(f"must be {A_TIME}, in the years {_YEARS[0]} to {_YEARS[-1]}, not {show(field.value)}")
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def _read_resources(field: Field) -> dict[str, str]:
    amounts = read_quota(field)
    if not amounts:
        field.fail("must name what is reserved, as in {nvidia.com/gpu: 64}")
    for name, amount in parse_resources(amounts).items():
        if not amount:
            field[name].fail("must be above 0")
    names, models = zip(*map(split_name, amounts), strict=True)
    if len(set(names)) < len(names) or len(set(models) - {""}) > 1:
        field.fail("can name only one GPU model; make a reservation for each")
    return amounts
