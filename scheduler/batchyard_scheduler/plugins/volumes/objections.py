"""A filter that consists of several masks, each with its own words."""

from collections.abc import Iterable, Iterator

from batchyard_scheduler.model.node_table import Mask

Objection = tuple[Mask, str]  # the nodes that pass, and what to say of the others


def passing(objections: Iterable[Objection]) -> Mask | None:
    passed = None
    for mask, _ in objections:
        passed = mask if passed is None else passed & mask
    return passed


def count_first(objections: Iterable[Objection], refused: Mask) -> Iterator[tuple[int, str]]:
    for mask, phrase in objections:
        yield int((refused & ~mask).sum()), phrase
        refused = refused & mask
