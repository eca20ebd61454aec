"""The order in which a request's manifests are stored, when `after` leads from one kind to another."""

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from batchyard.jobs.admission.after import split_reference
from batchyard.manifests.kinds import Admitted

_KINDS = {"Job": "job", "JobFlow": "flow"}


def in_rounds(admitted: Sequence[Admitted]) -> Iterator[Sequence[Admitted]]:
    """A job or flow comes in a later round than those it awaits, or their names would mean older ones."""
    if not any(each.kind == "JobFlow" for each in admitted):  # jobs are stored together, in any order
        yield admitted
        return
    named: dict[tuple[str, object], list[int]] = {}
    for number, each in enumerate(admitted):
        named.setdefault((_KINDS.get(each.kind, ""), each.name), []).append(number)
    graph = TopologicalSorter[int]()
    for number, each in enumerate(admitted):
        after = each.manifest["spec"].get("after", ()) if each.kind in _KINDS else ()
        references = (split_reference(entry["name"]) for entry in after)
        awaited = (
            other for kinds, name in references for kind in kinds for other in named.get((kind, name), ())
        )
        graph.add(number, *(other for other in awaited if other != number))
    try:
        graph.prepare()
    except CycleError as error:
        admitted[error.args[1][0]].origin["spec"]["after"].fail(
            "makes a cycle: these would wait for each other"
        )
    while ready := graph.get_ready():
        yield [admitted[number] for number in sorted(ready)]
        graph.done(*ready)
