from dataclasses import replace

import pytest

from batchyard.controller.publishers.nodes import NodeSync
from batchyard.leadership import lease
from batchyard.reports import models
from batchyard_scheduler.config import Config
from batchyard_scheduler.model.job import Pod
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.scheduler import Scheduler
from tests.support.history import ran
from tests.support.manifests import GPU, job, node
from tests.support.teams import pages_of
from tests.support.waiting import eventually

NAME = "gpu-1.example.com"


@pytest.fixture
def cache(db):
    cache = Scheduler(Config()).cache
    cache.set_node(Node(NAME, {GPU: 8000, "pods": 9}, {"pool": "true", "1": "<b>"}))
    cache.set_node(Node("gpu-2", {GPU: 8000, "pods": 9}, {"pool": "true"}, cordoned=True))
    cache.set_node(Node("plain", {"cpu": 4000, "pods": 9}))
    cache.set_other_pod(Pod("theirs", NAME, {GPU: 3000, "pods": 1}))
    return cache


@pytest.fixture
def sync(cache):
    sync = NodeSync(lease.Term(lease.acquire("me")), cache)
    sync.store()
    return sync


def test_the_leader_stores_what_runs_on_each_node(control, api):
    taint = {"key": "spot", "value": "", "effect": "NoSchedule"}
    control.on_local_nodes(node(NAME, gpu=8), node("spare", gpu=4, taints=[taint]))
    key = api.submit(job("train", "sleep 60", gpu=3))
    api.reaches(key, "Running")
    found = eventually(lambda: api.send("GET", f"nodes/{NAME}/").json, lambda found: found.get("used"))
    assert (found["used"][GPU], found["usedByOthers"], found["pods"][0]["job"]) == ("3", {}, "train")
    assert api.get("nodes/spare/")["taints"] == [taint]
    assert models.Capacity.objects.get().resources[GPU] == {
        "allocatable": 12_000,
        "used": 3000,
        "others": 0,
        "free": 9000,
    }
    api.cancel(key)
    eventually(lambda: api.get(f"nodes/{NAME}/"), lambda found: not found["used"] and not found["pods"])


def test_nothing_is_written_unless_something_has_changed(cache, sync, django_assert_num_queries):
    successor = NodeSync(lease.Term(lease.acquire("me")), cache)
    with django_assert_num_queries(1) as made:
        successor.store()
    assert made[0]["sql"].startswith("SELECT")
    with django_assert_num_queries(0):
        sync.store()
        cache.remove_other_pod("theirs")
        cache.set_other_pod(Pod("alike", NAME, {GPU: 3000, "pods": 1}))
        successor.store()


def test_only_the_nodes_that_changed_are_written(cache, sync):
    models.Node.objects.filter(id=NAME).update(gpu_taken=-1)
    cache.set_node(Node("added", {GPU: 2000, "pods": 9}))
    cache.set_node(replace(cache.state.nodes.nodes[2], ready=False))
    cache.set_other_pod(Pod("more", "gpu-2", {GPU: 1000}))
    sync.store()
    cache.remove_node("plain")
    sync.store()
    assert list(models.Node.objects.order_by("id").values_list("id", "state", "gpu_taken")) == [
        ("added", "Ready", 0),
        (NAME, "Ready", -1),
        ("gpu-2", "NotReady", 1000),
    ]
    capacity = models.Capacity.objects.get()
    assert capacity.resources[GPU] == {"allocatable": 18_000, "used": 0, "others": 4000, "free": 7000}
    assert (capacity.states, capacity.groupings) == ({"Ready": 2, "NotReady": 1}, ["1", "pool"])


def test_a_deposed_leader_stores_no_node(cache, sync):
    lease.acquire("me")
    cache.remove_node("plain")
    with pytest.raises(lease.Deposed):
        sync.store()
    assert models.Node.objects.count() == 3


def test_nodes_are_filtered(sync, alice):
    expected = {
        "name=GPU&limit=1": [NAME],
        "state=Cordoned": ["gpu-2"],
        "label=pool=true": [NAME, "gpu-2"],
        "label=1": [NAME],
        "use=free": [NAME],
        "use=partial": [NAME],
        "use=full": [],
        "use=idle&resource=cpu": ["plain"],
    }
    found = {query: [each["name"] for each in alice.get(f"nodes/?{query}")["results"]] for query in expected}
    assert found == expected
    for query in ('label=a"b', "state=Up", "use=some", "nam=x", "name=%00"):
        assert alice.send("GET", f"nodes/?{query}").status == 400
    assert [alice.send("GET", f"nodes/{name}/").status for name in ("nowhere", "a%00")] == [404, 404]


def test_the_map_groups_nodes_by_a_label(sync, alice):
    page = pages_of("alice").get("/nodes/?group=1").text
    assert "&lt;b&gt; · 1 node" in page and "Without 1 · 2 nodes" in page
    assert f'title="{NAME}: 3 of 8 GPUs" class="u3"' in page
    assert 'title="gpu-2: 0 of 8 GPUs, Cordoned" class="u0 cordoned"' in page


def test_a_node_names_only_the_jobs_that_the_user_may_view(sync, team):
    key = team.submitter.submit(job("secret", queue="team"))
    ran(key, 0, None, gpu=2)
    ran(key, 0, 1)
    assert [pod["job"] for pod in team.viewer.get(f"nodes/{NAME}/")["pods"]] == ["secret"]
    (pod,) = team.outsider.get(f"nodes/{NAME}/")["pods"]
    assert {key: value for key, value in pod.items() if value is not None} == {
        "request": {"cpu": "0", GPU: "2"}
    }
    assert "secret" in pages_of("viewer").get(f"/nodes/{NAME}/").text
    page = pages_of("outsider").get(f"/nodes/{NAME}/").text
    assert "A job that you may not view" in page and "1 pod of other schedulers" in page
    assert not any(each in page for each in ("secret", key, "submitter", "<b>"))
