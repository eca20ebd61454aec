import pytest
from django.utils import timezone

from batchyard.accounts.models import AuditEntry
from batchyard.custom_resources.models import CustomObject
from batchyard.manifests.field import Field
from batchyard.manifests.selectors import read_selector
from batchyard.queues.models import Membership, Queue
from batchyard_jobflow.models import JobTemplate
from batchyard_scheduler.model.selectors import selects
from tests.support.manifests import (
    cronjob,
    flow,
    group,
    job,
    labelled,
    priority_class,
    queue,
    queue_role,
    step,
    template,
)

KEPT = labelled(queue("kept"))


def prune(api, *manifests, query=""):
    """What was pruned, and the warnings."""
    answer = api.ok("POST", f"apply/?prune=true&selector=from%3Dgit&{query}", list(manifests))
    return [
        f"{each['kind']} {each['name']}" for each in answer["results"] if each["action"] == "pruned"
    ], answer["warnings"]


def queues():
    return set(Queue.objects.values_list("name", flat=True))


def test_what_has_the_label_and_has_left_the_files_goes_and_is_audited(api):
    gone = [
        cronjob("@daily", flowTemplate={"spec": flow(step("a", template="stage"))["spec"]}),
        template(queue="child", spec={"priorityClassName": "high"}),
        queue_role("staff", "kept", "viewer", groups=["staff"]),
        group("staff"),
        queue("child", parent="a-parent"),
        queue("a-parent"),
        priority_class("high", 1),
    ]
    runs = api.apply(
        KEPT,
        queue("by-hand"),
        labelled(queue("theirs"), **{"from": "other"}),
        *map(labelled, [*gone, job(), flow(step("a"))]),
    )[-2:]
    names = [f"{each['kind']} {each['metadata']['name']}" for each in gone]
    assert prune(api, KEPT, query="dryRun=true") == (names, [])
    assert "child" in queues()
    assert prune(api, KEPT) == (names, [])
    assert queues() == {"default", "kept", "by-hand", "theirs"} and not Membership.objects.exists()
    assert [
        f"{each.kind} {each.name}" for each in AuditEntry.objects.filter(action="delete").order_by("id")
    ] == names
    assert api.job(runs[0])["phase"] == api.flow(runs[1])["phase"] == "Pending"
    assert prune(api, KEPT) == ([], [])


WORK = {
    "job": (job(queue="busy"), "queue busy has unfinished jobs"),
    "flow": (flow(step("a", template="stage")), "a schedule or an unfinished flow uses it"),
    "schedule": (
        cronjob("@daily", jobTemplate={"spec": job(queue="busy")["spec"]}),
        "a schedule or an unfinished flow",
    ),
}


@pytest.mark.parametrize(("work", "cause"), WORK.values(), ids=list(WORK))
def test_a_queue_with_work_stays_with_its_parent_and_its_roles(api, alice, work, cause):
    api.apply(
        *map(labelled, [queue("top"), queue("busy", parent="top"), queue("idle")]),
        queue_role("r", "busy", "submitter", ["alice"]),
    )
    alice.apply(template(queue="busy"), work)
    pruned, [busy, top] = prune(api, KEPT)
    assert pruned == ["Queue idle"] and {"busy", "top"} <= queues() and Membership.objects.exists()
    assert busy.startswith(f"Queue busy is not pruned: {cause}") and "has queues below it" in top


@pytest.mark.parametrize("is_served", [True, False])
def test_what_a_custom_resource_manages_stays(api, is_served):
    api.apply(labelled(queue("lab")))
    CustomObject.objects.create(
        uid="1",
        resource="batchyard.io/v1/queues",
        kind="Queue",
        name="lab",
        target="lab",
        created_at=timezone.now(),
        is_served=is_served,
    )
    assert prune(api, KEPT) == ([], ["Queue lab is not pruned: a custom resource in Kubernetes manages it"])


def test_what_the_files_still_name_stays(api):
    api.apply(labelled(queue("lab")), labelled(group("staff")))
    pruned, warnings = prune(api, labelled(queue_role("r", "lab", "viewer", groups=["staff"])))
    assert (
        pruned == []
        and [each.partition(": ")[2] for each in warnings] == ["one of the manifests names it"] * 2
    )


def test_nobody_prunes_more_than_they_may_delete_or_hears_of_what_they_may_not_view(team):
    everything = [
        queue("org"),
        queue("secret"),
        queue("mine", parent="org"),
        group("staff"),
        priority_class("high", 1),
    ]
    team.admin.apply(*map(labelled, everything))
    team.submitter.apply(labelled(template(queue="team")))
    pruned, warnings = prune(team.lead, labelled(queue("team", parent="org")))
    assert pruned == ["Queue mine"] and JobTemplate.objects.exists()
    assert [each.partition(" is not pruned")[0] for each in warnings] == [
        "JobTemplate stage",
        "Queue org",
        "PriorityClass high",
    ]


def test_a_refused_manifest_prunes_nothing(api):
    api.apply(labelled(queue("old")))
    answer = api.send("POST", "apply/?prune&selector=from", [KEPT, job(queue="missing")])
    assert answer.status == 400 and queues() == {"default", "old"}


def test_a_manifest_without_the_label_is_applied_with_a_warning(api):
    assert prune(api, KEPT, queue("bare")) == (
        [],
        ["Queue bare does not match the selector, so it will never be pruned"],
    )


def test_nothing_is_wiped_by_a_missing_selector_or_the_wrong_file(api, cli):
    api.apply(labelled(queue("old")))
    for query, body, message in [
        ("prune=true", [KEPT], "selector: is required with prune"),
        ("prune=true&selector=", [KEPT], "selector: is required with prune"),
        ("selector=from", [KEPT], "has no use without prune"),
        ("prune=true&selector=a!%3Db,!c", [KEPT], "must ask for a label"),
        ("prune=true&selector=from%3Dgit,", [KEPT], "is not of the form"),
        ("prune=true&selector=from", [], "holds no manifest"),
        ("prune=true&selector=from", b"# nothing\n", "holds no manifest"),
        ("prune=true&selector=from", [queue("bare"), labelled(job())], "none of the manifests"),
    ]:
        status, detail = api.send("POST", f"apply/?{query}", body).refusal
        assert status == 400 and message in detail, query
    assert "needs a label selector" in cli("apply -f - --prune", [KEPT], status=2)
    assert queues() == {"default", "old"}
    assert cli("apply -f - --prune -l from=git --dry-run", [KEPT]).endswith("queue/old pruned (dry run)\n")


def test_selectors_read_as_kubectls_do():
    labels = {"a": "1", "x.io/b": "", "in": "2"}
    matching = ["a=1", "a == 1", "a", "x.io/b=", "a in (1, 2),!c", "a,c!=1", "in notin (1,3), a!=2"]
    others = ["a=2", "c", "!a", "a notin (1)", "a=1,c=", "a in (2)"]
    assert [each for each in matching + others if selects(read_selector(Field(each)), labels)] == matching
