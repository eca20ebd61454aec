"""The `after` of a job or a flow, as it is written. `jobs.dependencies` finds what its names mean."""

from typing import get_args
from uuid import UUID

from batchyard.jobs.spec import Awaited, AwaitedEnd
from batchyard.manifests.field import Field, show
from batchyard.manifests.metadata import dns_label

MAX_AWAITED = 100
KINDS = ("job", "flow")


def read_after(field: Field) -> list[Awaited]:
    if len(entries := field.items()) > MAX_AWAITED:
        field.fail(f"has {len(entries):,} entries; the limit is {MAX_AWAITED}")
    return [_read_entry(entry) for entry in entries]


def split_reference(reference: str) -> tuple[tuple[str, ...], str | UUID]:
    """The kinds that `NAME`, `KIND/NAME` or an id may mean, and the name or the id."""
    kind, _, name = reference.rpartition("/")
    kinds = (kind,) if kind else KINDS
    try:
        return kinds, key if str(key := UUID(name)) == name else name
    except ValueError:
        return kinds, name


def _read_entry(entry: Field) -> Awaited:
    is_whole = isinstance(entry.value, dict)
    reference = entry.only("name", "when")["name"] if is_whole else entry
    kind, slash, name = reference.required().text().rpartition("/")
    if slash and kind not in KINDS:
        reference.fail(f"must be NAME, job/NAME, flow/NAME or an id, not {show(reference.value)}")
    dns_label(reference.holding(name))
    when: AwaitedEnd = entry["when"].choice(get_args(AwaitedEnd), "success") if is_whole else "success"
    return {"name": reference.text(), "when": when}
