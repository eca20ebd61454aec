"""Marks the names of jobs and queues in stored reasons and evictions, so that they can be redacted."""

import re
from typing import Any

from django.db import migrations

OTHER_JOB = "a job of another team"
NAME = r"[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?"
JOB = rf"(?:PodDisruptionBudget \S+ protects )?job (?P<job>{NAME})"
CLAIMANT = re.compile(rf"(?<=for )job {NAME}(?: of queue (?P<queue>{NAME}))?")
JOB_IN_REASON = re.compile(
    rf"(?:(?<=held for )|(?<=no eviction is possible: )|(?<=refused to evict a pod of )){JOB}"
)
QUEUE_IN_REASON = re.compile(rf"(?<=its share than )queue ({NAME})|queue ({NAME})(?= is not reclaimable)")
UNKNOWN = "", "-"  # no queue and no user has these names, which leaves the mention to site admins


def mention(*parts: str) -> str:
    return "\x02" + "\x1f".join(parts) + "\x03"


def mark_evictions(apps: Any, schema_editor: object) -> None:
    Job, Eviction, JobEvent = (apps.get_model("jobs", name) for name in ("Job", "Eviction", "JobEvent"))
    unmarked = Eviction.objects.filter(for_job__isnull=False).exclude(message__contains="\x02")
    for key in list(unmarked.values_list("id", flat=True)):
        eviction = Eviction.objects.get(id=key)
        before = eviction.message
        if not (found := CLAIMANT.search(before)):
            continue
        claimant = Job.objects.filter(id=eviction.for_job).values_list("queue", "owner__username").first()
        if claimant is None:
            queue = eviction.job.queue if eviction.cause == "Preempted" else found["queue"]
            claimant = queue or UNKNOWN[0], UNKNOWN[1]
        after = before[: found.start()] + mention(found[0], OTHER_JOB, *claimant) + before[found.end() :]
        Eviction.objects.filter(id=key).update(message=after)
        for event in JobEvent.objects.filter(job=eviction.job_id, type=eviction.cause, at=eviction.at):
            if event.message.endswith(before):
                event.message = event.message.removesuffix(before) + after
                event.save(update_fields=["message"])


def mark_verdicts(apps: Any, schema_editor: object) -> None:
    Job, Verdict = apps.get_model("jobs", "Job"), apps.get_model("jobs", "Verdict")

    def mark_job(found: re.Match[str]) -> str:
        named = Job.objects.filter(name=found["job"], finished_at=None, deleted_at=None)
        whose = set(named.values_list("queue", "owner__username"))
        substitute = (
            OTHER_JOB if found[0].startswith("job ") else f"a PodDisruptionBudget protects {OTHER_JOB}"
        )
        return mention(found[0], substitute, *(whose.pop() if len(whose) == 1 else UNKNOWN))

    def mark_queue(found: re.Match[str]) -> str:
        return mention(found[0], "another team's queue", found[1] or found[2], "")

    for verdict in list(Verdict.objects.exclude(message__contains="\x02")):
        marked = QUEUE_IN_REASON.sub(mark_queue, JOB_IN_REASON.sub(mark_job, verdict.message))
        if marked != verdict.message:
            Verdict.objects.filter(id=verdict.id).update(message=marked)


class Migration(migrations.Migration):
    dependencies = [("jobs", "0007_references")]

    operations = [
        migrations.RunPython(mark_evictions, migrations.RunPython.noop),
        migrations.RunPython(mark_verdicts, migrations.RunPython.noop),
    ]
