import json
from datetime import datetime

import pytest

from batchyard.jobs.devices import stored_uses
from batchyard.jobs.models import Pod
from batchyard.queues.models import Room
from batchyard_scheduler.model.devices import SHARE, DeviceUse
from tests.support.history import ran
from tests.support.manifests import GPU, job, node, queue, reservation
from tests.support.teams import pages_of, publish_cluster
from tests.support.waiting import eventually

RACK = {"rack": "a"}
NODES = node("n1", gpu=8, labels=RACK), node("n2", gpu=8)
FOREVER = "trap 'exit 0' TERM; sleep 999 & wait"


def gpus(count, name="launch", queue="team", **fields):
    return reservation(name, queue=queue, resources={GPU: count}, **fields)


def refusal(user, *manifests, status=400):
    return user.ok("POST", "apply/", list(manifests), status)["detail"]


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (gpus(1, start="2099-01-01T10:00:00"), "spec.start: must be a time with its zone"),
        (gpus(1, start="Tuesday"), "spec.start: must be a time with its zone"),
        (gpus(1, start="1h", end="2h"), "a length is only for `batchyard simulate`"),
        (gpus(1, start=2, end=1), "spec.end: must be after the start"),
        (gpus(1, start=-2, end=-1), "spec.end: has passed"),
        (gpus(0), "must be above 0"),
        (gpus(1, queue="taem"), "there is no queue taem; did you mean team?"),
        (reservation("r", queue="team"), "spec.resources: must name what is reserved"),
        (reservation("r", resources={GPU: 1}), "spec.resources: needs a queue"),
        (reservation("r", queue="team", resources={f"{GPU}@A": 1, f"{GPU}@B": 1}), "only one GPU model"),
        (reservation("r", nodeSelector={"rack": "z"}), "cannot be kept: it selects no node"),
        (gpus(15, queue="other"), "14 can be kept: its nodes have 16, 2 needed for other queues' guarantees"),
        (gpus(9, nodeSelector=RACK), "8 can be kept: its nodes have 8"),
    ],
)
def test_a_refusal_names_the_field_and_the_cause(team, manifest, message):
    publish_cluster(*NODES)
    assert message in refusal(team.admin, manifest)
    assert team.admin.get("reservations/")["results"] == []


def test_overlaps_and_work_that_cannot_be_evicted_are_counted(team):
    publish_cluster(*NODES)
    team.admin.apply(gpus(12), gpus(12, "next", start=2.5, end=3))
    assert "12 in other reservations or maintenance" in refusal(team.admin, gpus(5, "more"))
    assert "with it, reservation launch could not be kept" in refusal(
        team.admin, reservation("m", nodeSelector=RACK)
    )
    ran(team.admin.submit(job(queue="other", spec={"preemptible": False})), 0, None, gpu=3, node="n1")
    assert "3 held by jobs that cannot be evicted" in refusal(team.admin, gpus(14, "later", start=5, end=6))
    assert (
        "has reservations that have not ended"
        in team.admin.ok("DELETE", "queues/team/", status=409)["detail"]
    )


def test_a_share_that_cannot_be_evicted_keeps_its_whole_gpu_from_a_reservation(team):
    publish_cluster(*NODES)
    for name, device in (("a", "n1#0"), ("b", "n1#0"), ("c", "n1#1")):
        key = team.admin.submit(job(name, queue="other", spec={"preemptible": False}))
        ran(key, 0, None, gpu=0.25, node="n1")
        Pod.objects.filter(job=key).update(devices=stored_uses((DeviceUse(device, GPU, 250, SHARE),)))
    assert "2 held by jobs that cannot be evicted" in refusal(team.admin, gpus(15))
    team.admin.apply(gpus(14))


def test_a_queues_admin_reserves_only_within_what_the_subtree_deserves(team):
    publish_cluster(*NODES)
    team.lead.apply(gpus(6), gpus(8, "next", start=2.5, end=3))
    assert team.lead.get("reservations/launch/")["within"] == "org"
    assert (
        "deserves 8 nvidia.com/gpu, and its admins may reserve no more: 6 reserved then, 3 asked"
        in refusal(team.lead, gpus(3, "more"), status=403)
    )
    assert "deserves 0 CPU" in refusal(
        team.lead, reservation("cpus", queue="team", resources={"cpu": 1}), status=403
    )
    assert "site admin" in refusal(team.lead, reservation("mine", nodeSelector=RACK), status=403)
    team.admin.apply(gpus(1, "theirs", queue="other"), reservation("firmware", 9, 10, nodeSelector=RACK))
    assert "you may not change" in refusal(team.lead, gpus(1, "theirs"), status=403)
    assert team.lead.send("DELETE", "reservations/firmware/").status == 403
    assert [each["name"] for each in team.outsider.get("reservations/")["results"]] == ["firmware"]
    assert "theirs" not in pages_of("lead").get("/calendar/").text
    assert [each["who"] for each in team.lead.get("audit/?kind=Reservation")["results"]] == ["lead", "lead"]


def test_the_command_line_applies_lists_and_deletes(api, cli, tmp_path):
    manifest = reservation(
        "launch", "2099-03-02T09:00:00+01:00", "2099-03-02t17:00:00z", queue="default", resources={GPU: 2}
    )
    (file := tmp_path / "r.json").write_text(json.dumps(manifest))
    assert "created" in cli(f"apply -f {file}") and "unchanged" in cli(f"apply -f {file}")
    assert api.get("reservations/launch/")["spec"]["start"] == "2099-03-02T08:00:00Z"
    assert "Upcoming" in cli("get reservations")
    file.write_text(cli("get reservation launch -o yaml"))
    assert "unchanged" in cli(f"apply -f {file}")
    assert "deleted" in cli("delete reservation launch")


def test_simulate_reads_reservations_and_budgets(cli, tmp_path):
    def timed(name, queue, at="0s"):
        manifest = job(name, queue=queue, gpu=8)
        manifest["metadata"]["annotations"] = {"batchyard.io/submit-at": at, "batchyard.io/duration": "90m"}
        return manifest

    budget = {"period": "week", "hours": {GPU: 10}, "timeZone": "America/Denver"}
    manifests = [node("n1", gpu=8), queue("a", budget=budget), gpus(8, queue="a", start="1h", end="3h")]
    manifests += [timed("borrower", "default"), timed("owner", "a", "1h"), timed("second", "a", "1h")]
    (file := tmp_path / "s.json").write_text(json.dumps(manifests))
    jobs = json.loads(cli(f"simulate {file} -o json"))["jobs"]
    assert (jobs["borrower"]["evictions"], jobs["owner"]["startedAt"], jobs["second"]["startedAt"]) == (
        1,
        3600,
        7 * 86_400,
    )


def test_the_admin_sees_who_is_still_on_the_nodes_and_a_new_leader_keeps_the_rooms(control, team):
    control.on_local_nodes(*NODES, node("n3", gpu=8))
    there = {"pod": {"nodeSelector": RACK}, "gpu": 1}
    limited = team.admin.submit(job("limited", FOREVER, spec={"activeDeadlineSeconds": 600}, **there))
    endless = team.admin.submit(job("endless", FOREVER, **there))
    for each in (limited, endless):
        team.admin.reaches(each, "Running")
    window = reservation("firmware", nodeSelector=RACK)
    eventually(lambda: team.admin.get("nodes/")["results"])
    [evicted] = team.admin.ok("POST", "preview/", [window])["evict"]
    assert (evicted["name"], round(evicted["afterSeconds"] / 60)) == ("endless", 59)
    team.admin.apply(window, gpus(8, end=window["spec"]["end"]))
    status = eventually(
        lambda: team.admin.get("reservations/firmware/")["status"], lambda found: found["nodes"]
    )
    assert [(each["name"], each["isEvicted"]) for each in status["jobs"]] == [
        ("endless", True),
        ("limited", False),
    ]
    assert datetime.fromisoformat(status["clearAt"]) == datetime.fromisoformat(window["spec"]["start"])
    hidden = team.outsider.get("reservations/firmware/")["status"]
    assert (hidden["jobs"], hidden["jobCount"]) == ([], 2)
    assert "endless" in pages_of("admin").get("/calendar/firmware/").text

    control.stop()
    rooms = Room.objects.filter(reservation="launch")
    rooms.update(nodes={"n3": {GPU: 8000}})
    control.start().idle()
    assert team.admin.get("reservations/launch/")["status"]["nodes"] == ["n3"]
    gang = team.outsider.submit(job("gang", replicas=2, gpu=8, spec={"activeDeadlineSeconds": 86_400}))
    assert "kept for another team's reservation" in team.outsider.waits(gang, "Maintenance")
    estimate = team.outsider.get(f"jobs/{gang}/why/")["estimatedStart"]
    assert datetime.fromisoformat(estimate) == datetime.fromisoformat(window["spec"]["end"])

    control.stop()
    control.on_local_nodes(NODES[0])
    assert "0 can be kept" in eventually(lambda: team.admin.get("reservations/launch/")["status"]["risk"])


def test_a_time_is_read_and_shown_in_the_readers_zone(team):
    pages = pages_of("admin")
    pages.cookies["zone"] = "Europe/Oslo"
    typed = {"name": "r", "queue": "team", "gpus": "1", "zone": "Europe/Oslo", "end": "2099-03-29T12:00"}
    assert (
        "The clocks skip this time"
        in pages.post("/calendar/_new/", typed | {"start": "2099-03-29T02:30"}).text
    )
    typed |= {"start": "2099-03-28T12:00"}
    previewed = pages.post("/calendar/_new/", typed).context["previewed"]
    page = pages.post("/calendar/_new/", typed | {"previewed": previewed, "save": ""}, follow=True).text
    spec = team.admin.get("reservations/r/")["spec"]
    assert (spec["start"], spec["end"]) == ("2099-03-28T11:00:00Z", "2099-03-29T10:00:00Z")
    assert "2099-03-28 12:00 CET" in page and "2099-03-29 12:00 CEST" in page
    pages.cookies["zone"] = "../../etc/passwd"
    assert "2099-03-28 11:00 UTC" in pages.get("/calendar/?from=2099-03-28").text
