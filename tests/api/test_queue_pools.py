"""Queues tied to nodes, and quotas on GPU models, from the manifest to the pages."""

import pytest

from batchyard_scheduler.model.selectors import PREFERRED, REQUIRED
from tests.pages.test_queue_pages import FOREVER, Editor, stored
from tests.support.manifests import GPU, job, node, queue
from tests.support.teams import pages_of
from tests.support.waiting import eventually

A100 = f"{GPU}@A100"
GROUP = "volcano.sh/nodegroup-name"


@pytest.mark.parametrize(
    ("queues", "refusal"),
    [
        ([queue("a", guarantee={GPU: "unlimited"})], f"spec.guarantee.{GPU}"),
        ([queue("a", weight={A100: 1})], f"spec.weight.{A100}: names a GPU model"),
        ([queue("a", capability={"cpu@A100": 1})], "must be a device and its model"),
        ([queue("a", capability={f"{GPU}@": 1})], "must be a device and its model"),
        ([queue("a", capability={f"{GPU}@Tesla T4": 1})], "'Tesla T4' is not a valid label value"),
        ([queue("a", nodeSelector={"pool": 1})], "spec.nodeSelector.pool: must be text"),
        ([queue("a", affinity={"nodeAffinity": {}})], "did you mean nodeGroupAffinity?"),
        (
            [queue("a", capability={A100: 2}), queue("b", parent="a", guarantee={A100: 3})],
            f"the queues below a are guaranteed 3 {A100}, above the capability of a, which is 2",
        ),
        (
            [queue("a", capability={GPU: 3}, guarantee={A100: 2, f"{GPU}@H100": 2})],
            f"the guarantees by model in queue a add up to 4 {GPU}, above its capability, which is 3",
        ),
    ],
)
def test_a_faulty_queue_is_refused(api, queues, refusal):
    status, detail = api.send("POST", "apply/", queues).refusal
    assert (status, refusal in detail) == (400, True), detail


def test_a_queue_admin_divides_a_pool_and_a_model_but_widens_neither(team):
    given = {"nodeSelector": {"pool": "a"}, "capability": {A100: "4"}, "guarantee": {A100: "2"}}
    team.admin.ok("PATCH", "queues/org/", {"spec": given})
    for name, spec in (
        ("org", {"nodeSelector": None}),
        ("org", {"capability": {A100: 5}}),
        ("team", {"guarantee": {A100: 3}}),
        ("team", {"guarantee": {f"{GPU}@H100": 1}}),
    ):
        team.lead.ok("PATCH", f"queues/{name}/", {"spec": spec}, 403)
    team.lead.ok("PATCH", "queues/team/", {"spec": {"guarantee": {A100: 2}}})
    [warning] = team.lead.ok("PATCH", "queues/team/", {"spec": {"nodeSelector": {"pool": "b"}}})["warnings"]
    assert "queue team can use no node: no value of the label pool suits both" in warning


def test_the_form_keeps_and_edits_them(team):
    affinity = {"nodeGroupAffinity": {REQUIRED: ["a", "b"]}, "nodeGroupAntiAffinity": {PREFERRED: ["b"]}}
    team.admin.apply(
        queue("team", parent="org", nodeSelector={"x": ""}, affinity=affinity, capability={A100: 2})
    )
    before = stored("team")["spec"]
    Editor("lead", "/queues/team/edit/").save({"priority": 5})
    assert stored("team")["spec"] == before | {"priority": 5}
    assert f"x is ; {GROUP} is a or b" in pages_of("viewer").get("/queues/team/").text
    for field, value in (("nodeSelector", "pool"), ("nodeSelector", "a=b c"), (f"deserved.{A100}", "1")):
        assert list(
            Editor("lead", "/queues/team/edit/").press("preview", {field: value}).context["form"].errors
        ) == [field]
    changes = {
        "nodeSelector": "a=b, c=d",
        f"affinity.nodeGroupAffinity.{REQUIRED}": "",
        f"capability.{A100}": "3",
    }
    Editor("lead", "/queues/team/edit/").save(changes)
    del affinity["nodeGroupAffinity"]
    edited = {
        "priority": 5,
        "nodeSelector": {"a": "b", "c": "d"},
        "affinity": affinity,
        "capability": {A100: "3"},
    }
    assert stored("team")["spec"] == before | edited


def test_volcanos_groups_and_a_model_quota_place_pods_and_show_in_the_status(control, api):
    control.configure(gpuModelLabel="model")
    labels = {"barred": "A100", "liked": "A100", "allowed": "H100", "other": "H100"}
    control.on_local_nodes(
        *(node(name, gpu=4, labels={GROUP: name, "model": labels[name]}) for name in labels)
    )
    affinity = {
        "nodeGroupAffinity": {REQUIRED: ["barred", "liked", "allowed"], PREFERRED: ["liked"]},
        "nodeGroupAntiAffinity": {REQUIRED: ["barred"]},
    }
    volcanos = queue("team", affinity=affinity, capability={A100: 2, f"{GPU}@B200": 1})
    volcanos["apiVersion"] = "scheduling.volcano.sh/v1beta1"
    [job_id] = api.apply(volcanos, job(script=FOREVER, queue="team", replicas=3, gpu=1))
    api.reaches(job_id, "Running")
    assert sorted(each["node"] for each in api.pods(job_id)) == ["allowed", "liked", "liked"]
    status = eventually(lambda: api.get("queues/team/")["status"], lambda each: each.get("used"))
    assert (status["used"][GPU], status["used"][A100], status["ceiling"][A100]) == ("3", "2", "2")
    assert status["fairShare"][A100] == "2"
    assert status["warnings"] == [
        f"no node that takes pods has {GPU}@B200; a model is a value of the label model"
    ]
    figures = dict(pages_of("admin").get("/queues/team/").context["figures"])[A100]
    assert [figures[key].text for key in ("used", "ceiling", "fairShare")] == ["2", "2", "2"]
