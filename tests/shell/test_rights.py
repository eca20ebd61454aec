import pytest
from websockets.sync.client import connect

from batchyard.jobs.models import Job
from batchyard.queues.models import Membership
from batchyard_client.errors import Forbidden
from tests.support.manifests import job

ROUTES = ("exec/", "cp/?path=a", "cp/?path=a&name=b", "port-forward/?port=80")


def refusal(api, job_id):
    """Empty if the user may enter. The request is no WebSocket, which is checked after the rights."""
    [(status, detail)] = {api.send("GET", f"jobs/{job_id}/{each}").refusal for each in ROUTES}
    if status == 400:
        assert "takes a WebSocket" in detail
        return ""
    assert status in (403, 404)
    return detail


def allow(team, **access):
    team.admin.ok("PATCH", "queues/team/", {"spec": {"access": access}})


def test_a_job_with_its_owners_secrets_is_closed_to_admins(team):
    job_id = team.submitter.submit(job(queue="team"))
    assert [refusal(each, job_id) for each in (team.submitter, team.lead, team.admin)] == ["", "", ""]
    Job.objects.update(spec=Job.objects.get().spec | {"secrets": ["wandb"]})
    assert refusal(team.submitter, job_id) == ""
    for each in (team.lead, team.admin):
        assert refusal(each, job_id) == "job job has secrets of submitter, so nobody else may enter it"


def test_only_site_admins_enter_adopted_pods(team):
    job_id = team.submitter.submit(job(queue="team"))
    Job.objects.update(source="PyTorchJob train")
    assert refusal(team.admin, job_id) == ""
    for each in (team.submitter, team.lead):
        assert "enter them with kubectl" in refusal(each, job_id)


@pytest.mark.parametrize(
    ("pod", "key", "value", "cause"),
    [
        ({"hostNetwork": True}, "allow", "hostNamespaces", "the host's namespaces"),
        ({"serviceAccountName": "deployer"}, "serviceAccounts", "deployer", "the service account deployer"),
    ],
)
def test_the_queue_must_still_allow_what_the_pod_has(team, pod, key, value, cause):
    allow(team, **{key: [value]})
    job_id = team.submitter.submit(job(queue="team", pod=pod))
    assert refusal(team.submitter, job_id) == ""
    allow(team, **{key: []})
    assert f"queue team does not allow {cause}" in refusal(team.submitter, job_id)


def test_a_site_admins_local_job_is_no_way_onto_the_server_for_a_queue_admin(team, monkeypatch):
    monkeypatch.setattr("batchyard.jobs.access.runs_as_the_server", lambda: True)
    job_id = team.admin.submit(job(queue="team"))
    assert refusal(team.admin, job_id) == ""
    assert "does not allow processes on the server's machine" in refusal(team.lead, job_id)
    allow(team, allow=["localProcesses"])
    assert refusal(team.lead, job_id) == ""


def test_each_entry_is_audited_and_a_revoked_role_ends_its_stream(local, tmp_path):
    local.start()
    (tmp_path / "file").write_text("contents")
    local.shell.copy_to("job", tmp_path / "file", "there")
    local.shell.copy_from("job", "there", tmp_path)
    for name, cause in (("lead", "only they or an admin"), ("submitter", "submitter is not a submitter")):
        with local.shell_of(getattr(local.team, name)).start("job", ["sh", "-c", "cat"]) as process:
            process.write(b"typed")
            assert next(iter(process)).data == b"typed"
            Membership.objects.filter(user__username=name).delete()
            with pytest.raises(Forbidden, match=cause):
                list(process)
    entries = local.team.admin.get("audit/?kind=Job&name=job")["results"][:4]
    place = {"pod": local.team.admin.pods(Job.objects.get().id)[0]["name"], "container": "main"}
    assert [(each["who"], each["action"], each["queue"], each["after"]) for each in reversed(entries)] == [
        ("submitter", "cp", "team", place | {"to": "there", "name": "file"}),
        ("submitter", "cp", "team", place | {"from": "there"}),
        ("lead", "exec", "team", place | {"command": "sh -c cat"}),
        ("submitter", "exec", "team", place | {"command": "sh -c cat"}),
    ]


def test_a_message_outside_the_protocol_is_named(local):
    address = f"ws://127.0.0.1:{local.web.port}/api/v1/jobs/{local.start()}/exec/?stdin=true&tty=true"
    headers = {"Authorization": f"Bearer {local.team.submitter.token}"}
    for message, cause in (("text", b"must be binary"), (b'\x04{"Width": -1, "Height": 1}', b"from 0 to")):
        with connect(address, additional_headers=headers, proxy=None) as socket:
            socket.send(message)
            assert cause in next(each for each in socket if each[0] == 3)
