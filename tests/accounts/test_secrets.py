"""A user's own secrets."""

from base64 import b64encode

import pytest
from django.apps import apps
from django.core import serializers

from batchyard.manifests.gpu_shares import GPU_RULE
from tests.support.manifests import job, node, template
from tests.support.teams import pages_of

VALUE = "s3cr3t $(HOME) é"
USES_IT = {"secrets": ["wandb"]}


def whole_database():
    return "".join(
        serializers.serialize("json", each.objects.all(), ensure_ascii=False) for each in apps.get_models()
    )


def test_only_the_owners_jobs_get_the_value_and_no_table_has_it(control, alice, bob, api, cli):
    control.on_local_nodes(node("a"))
    assert cli("secret set wandb KEY", stdin=f"{VALUE}\n", by=alice) == "secret wandb has KEY\n"
    key = alice.submit(job(script='printf %s "$KEY" | base64', spec=USES_IT))
    alice.reaches(key, "Completed")
    assert alice.logs(key).strip() == b64encode(VALUE.encode()).decode()
    assert "s3cr3t" not in whole_database()
    assert "bob has no secret wandb" in bob.send("POST", "jobs/", job(spec=USES_IT)).json["detail"]
    assert bob.get("secrets/")["results"] == api.get("secrets/")["results"] == []
    assert api.send("POST", f"jobs/{key}/clone/").status == 403


def test_no_manifest_can_name_the_stored_secret(control, alice, bob):
    alice.ok("PUT", "secrets/wandb/", {"variables": {"KEY": VALUE}}, 201)
    [stored] = (control.folder / "secrets").iterdir()
    taking = job(envFrom=[{"secretRef": {"name": stored.name}}])
    assert "holds a user's own secrets" in bob.send("POST", "jobs/", taking).json["detail"]


def test_another_users_template_gets_no_secret(control, team):
    team.submitter.ok("PUT", "secrets/wandb/", {"variables": {"KEY": VALUE}}, 201)
    team.lead.ok("PUT", "secrets/wandb/", {"variables": {"KEY": "other"}}, 201)
    [key] = team.lead.apply(template(queue="team", spec=USES_IT))
    assert "could read your secrets" in team.submitter.send("POST", f"templates/{key}/submit/").json["detail"]


def test_a_job_whose_secret_is_deleted_waits_until_it_is_set_again(control, alice):
    alice.ok("PUT", "secrets/wandb/", {"variables": {"KEY": "old"}}, 201)
    key = alice.submit(job(script="echo $KEY", spec=USES_IT))
    pages_of("alice").post("/account/secrets/wandb/delete/")
    control.on_local_nodes(node("a"))
    assert "secret wandb is gone" in alice.waits(key, "ClusterRefused")
    pages_of("alice").post("/account/secrets/", {"name": "wandb", "variables": "KEY=new"})
    alice.prints(key, "new")


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"\xef\xbb\xbfA=1\r\n# note\r\nexport B='x y'\r\n", "secret s has A, B\n"),
        ("A=1".encode("utf-16"), "is not UTF-8; save it in that encoding"),
        (b"A=1\ns3cr3t\n", ":2: is not of the form NAME=value"),
    ],
)
def test_env_files_as_people_save_them(control, cli, tmp_path, content, said):
    (tmp_path / ".env").write_bytes(content)
    assert cli(f"secret set s --env-file {tmp_path}/.env", status=int("not" in said)).endswith(said)


def test_a_secret_cannot_name_gpus(control, cli):
    said = cli("secret set s NVIDIA_VISIBLE_DEVICES=all", status=1)
    assert said == f"variables.NVIDIA_VISIBLE_DEVICES: cannot be in a secret: {GPU_RULE}"
