"""The claims that are made for a step's job pass from each attempt to the next, with its checkpoints."""

from collections.abc import Iterator
from functools import partial
from uuid import UUID

from batchyard.jobs.lifecycle import commands
from batchyard.jobs.management import change_all
from batchyard.jobs.models import Job
from batchyard.jobs.pods.manifest import claim_stem
from batchyard_jobflow.models import Flow, Item


def pass_on_claims(item: Item, successor: UUID, by: str) -> None:
    """Gives `successor` the claims of the item's latest earlier job that still has any."""
    earlier = Job.objects.filter(id__in=[each["id"] for each in item.jobs[-900:]], is_expired=False)
    holder = earlier.exclude(auxiliary="").only("name", "spec", "claim_stem").order_by("-id").first()
    if holder and any("volumeClaim" in each for each in holder.spec["volumes"]):
        stem = holder.claim_stem or claim_stem(holder.name, holder.id)
        change_all({successor: partial(commands.take_over_claims, stem=stem)}, by)


def kept_only_for_a_retry(flow: Flow) -> Iterator[UUID]:
    """The jobs whose claims an abort has spared, and whose work was done again afterwards."""
    spared = Job.objects.filter(parent=flow.as_parent, pods_expired=True, is_expired=False)
    if ids := list(spared.values_list("id", flat=True)):
        latest = {jobs[-1]["id"] for jobs in flow.items.values_list("jobs", flat=True) if jobs}
        yield from (each for each in ids if str(each) not in latest)
