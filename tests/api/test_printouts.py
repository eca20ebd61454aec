"""What `get -o yaml` prints can be applied again, and `diff` shows what applying would change."""

import pytest
import yaml
from django.utils import timezone

from batchyard.accounts.models import AuditEntry
from batchyard.jobs.models import Job
from batchyard_client.manifest_files import files_in
from batchyard_jobflow.models import Flow, JobTemplate
from tests.support.manifests import (
    config_map,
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

EVERY_KIND = {
    "queues": queue("lab", deserved={"memory": "1Gi"}, minRuntime="90s"),
    "priorityclasses": priority_class("high", 10),
    "groups": group("Lab staff", "admin"),
    "queueroles": queue_role("staff", "lab", "viewer", groups=["Lab staff"]),
    "jobs": job(script="echo 08\n\n", envFrom=[{"configMapRef": {"name": "settings"}}]),
    "templates": template(parameters=[{"name": "size", "default": 1}]),
    "flows": flow(step("a", template="stage")),
    "cronjobs": cronjob("@daily"),
}


def test_every_kind_comes_back_unchanged_with_its_labels(api, cli):
    api.apply(config_map(rate="1e-3"), *map(labelled, EVERY_KIND.values()))
    entries = AuditEntry.objects.count()
    for kind, written in EVERY_KIND.items():
        name = written["metadata"]["name"]
        one, listed = cli(f"get {kind} '{name}' -o yaml"), cli(f"get {kind} -l from=git -o yaml")
        assert yaml.safe_load(one)["metadata"]["labels"] == {"from": "git"}
        bare = yaml.safe_load(one)
        del bare["status"]
        bare["metadata"].pop("uid", None)
        for text in (one, listed, [bare]):
            assert cli("apply -f -", text) == f"{written['kind'].lower()}/{name} unchanged\n"
    assert AuditEntry.objects.count() == entries


def test_printed_runs_never_start_again_whoever_applies_them(api, alice, cli):
    for _ in range(2):
        alice.apply(job(replicas=2, minimum=1), flow(step("a")))
        alice.command(str(Job.objects.unfinished().get().id), "scale", replicas=1)
        for model in (Job, Flow):
            model.objects.update(finished_at=timezone.now(), phase="Completed")
    for user in (api, alice):
        assert cli("apply -f -", cli("get jobs -o yaml"), by=user) == "job/job unchanged\n" * 2
        assert cli("apply -f -", cli("get flows -o yaml"), by=user) == "jobflow/flow unchanged\n" * 2
    assert (Job.objects.count(), Flow.objects.count()) == (2, 2)


def test_an_edited_printout_of_a_job_is_a_new_job_only_without_its_uid_or_its_name(api, cli):
    api.cancel(api.submit(job()))
    printed = yaml.safe_load(cli("get job job -o yaml"))
    printed["spec"]["maxRetry"] = 9
    assert "To submit it as a new one, remove this field" in cli("apply -f -", [printed], status=1)
    assert (
        cli("apply -f -", [printed | {"metadata": printed["metadata"] | {"name": "b"}}]) == "job/b created\n"
    )
    del printed["metadata"]["uid"]
    assert cli("apply -f -", [printed]) == "job/job created\n"


def test_a_printout_tells_nothing_of_a_job_that_its_sender_may_not_view(alice, bob, cli):
    alice.cancel(alice.submit(job()))
    assert cli("apply -f -", cli("get jobs -o yaml", by=alice), by=bob) == "job/job created\n"


def test_printed_templates_keep_their_authors_and_an_edit_reaches_the_right_one(alice, bob, cli):
    for user in (alice, bob):
        user.apply(template())
    printed = yaml.safe_load(cli("get templates -o yaml"))
    assert cli("apply -f -", printed) == "jobtemplate/stage unchanged\n" * 2
    assert sorted(JobTemplate.objects.values_list("author__username", flat=True)) == ["alice", "bob"]
    printed[0]["spec"]["maxRetry"] = 9
    assert cli("apply -f -", printed) == "jobtemplate/stage configured\njobtemplate/stage unchanged\n"
    assert JobTemplate.objects.get(manifest__spec__maxRetry=9).owner.username == "bob"


def test_a_queue_admin_can_apply_all_the_queues_that_they_see(team, cli):
    printed = cli("get queues -o yaml", by=team.lead)
    assert cli("apply -f -", printed, by=team.lead).count("unchanged") == 3


def test_json_keeps_the_fields_of_the_api(api, cli):
    api.submit(job())
    [listed] = yaml.safe_load(cli("get jobs -o json"))
    assert listed["phase"] == "Pending" and "manifest" not in listed
    assert api.send("GET", "jobs/?manifests=maybe").status == 400
    assert api.send("POST", "jobs/bulk/cancel/?manifests=true").status == 400


def test_diff_shows_the_changes_stores_none_and_exits_as_kubectl_does(api, cli):
    api.apply(stored := labelled(queue("lab", weight=2, access={"openToAll": True})), labelled(queue("old")))
    assert cli("diff -f -", [stored]) == ""
    entries = AuditEntry.objects.count()
    shown = cli("diff -f - --prune -l from=git", [labelled(queue("lab", weight=3)), job()], status=1)
    changed, created, pruned = (
        [line for line in part.splitlines() if line.startswith(("+", "-"))]
        for part in shown.split("--- ")[1:]
    )
    assert changed == ["+++ queue/lab (configured)", "-  weight: 2", "+  weight: 3"]
    assert created[0] == "+++ job/job (created)" and "+kind: Job" in created
    assert pruned[0] == "+++ queue/old (pruned)" and "-  name: old" in pruned
    assert (AuditEntry.objects.count(), Job.objects.count()) == (entries, 0)
    assert "spec.wait: is not a known field" in cli("diff -f -", [queue("lab", wait=1)], status=2)
    assert "cannot be read" in cli("diff -f missing.yaml", status=2)


@pytest.mark.parametrize(("recursive", "found"), [(False, ["a.yaml"]), (True, ["a.yaml", "in.yaml/b.JSON"])])
def test_a_folder_gives_its_manifest_files(tmp_path, recursive, found):
    for name in ("a.yaml", "notes.md", ".hidden.yaml", "in.yaml/b.JSON", ".github/c.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [name for _, name in files_in([str(tmp_path)], recursive=recursive)] == [
        str(tmp_path / each) for each in found
    ]
