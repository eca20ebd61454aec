import json
import re
from collections import Counter
from pathlib import Path

import pytest

from tests.support.manifests import GPU, job, manifest, node, priority_class, queue
from tests.support.waiting import eventually

SHARING = Path(__file__).parents[2] / "examples" / "sharing.yaml"


def timed(manifest, **seconds):
    manifest["metadata"]["annotations"] = {
        f"batchyard.io/{key.replace('_', '-')}": str(each) for key, each in seconds.items()
    }
    return manifest


def simulate(server, file, *options):
    result = server.run("simulate", file, "-o", "json", *options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("until", "pods"), [(99, [28, 0, 0, 0]), (100, [20, 8, 0, 0]), (200, [17, 8, 3, 0]), (400, [17, 8, 3, 4])]
)
def test_the_worked_example_of_the_manual(server, until, pods):
    assert [
        len(each["nodes"]) for each in simulate(server, SHARING, "--until", until)["jobs"].values()
    ] == pods


def test_the_mixed_fleet_of_the_manual(server):
    jobs = simulate(server, SHARING.with_name("mixed-fleet.yaml"), "--until", 300)["jobs"]
    assert {name: Counter(each["nodes"]) for name, each in jobs.items()} == {
        "search": {"h100": 2, "a100": 4, "t4": 8},
        "decode": {"a100": 4},
        "train": {"h100": 6},
    }


def test_kais_unlimited_quota_reclaims_from_a_queue_with_none(server):
    def kai(name, quota):
        resources = {"cpu": {"quota": quota, "limit": -1, "overQuotaWeight": 1}}
        return manifest("Queue", name, {"resources": resources}) | {"apiVersion": "scheduling.run.ai/v2"}

    work = job("crawl", queue="scavenge", cpu=32), timed(job("report", queue="main", cpu=24), submit_at=10)
    file = server.file("kai.yaml", node("n1", cpu=32), kai("main", -1), kai("scavenge", 0), *work)
    assert simulate(server, file, "--until", 600)["jobs"]["report"]["startedAt"] == 10


def test_jobs_arrive_end_overrun_and_start_over(server):
    file = server.file(
        "scenario.yaml",
        node("n1", gpu=1),
        priority_class("high", 1),
        timed(job("low", gpu=1), duration=100, stop_time=5),
        timed(
            job("high", gpu=1, spec={"priorityClassName": "high", "activeDeadlineSeconds": 20}), submit_at=50
        ),
        job("huge", gpu=2),
    )
    result = simulate(server, file)
    assert [
        (each["phase"], each["startedAt"], each["finishedAt"], each["evictions"])
        for each in result["jobs"].values()
    ] == [
        ("Completed", 0, 175, 1),
        ("Failed", 55, 75, 0),
        ("Pending", None, None, 0),
    ]
    assert "the largest node has 1" in result["jobs"]["huge"]["reason"]
    assert result["queues"]["default"].items() >= {"started": 2, "longestWait": 175}.items()
    assert result["queues"]["default"]["utilisation"][GPU] == 1
    table = server.run("simulate", file, "--verbose")
    assert "gpu=100%" in table.stdout
    assert "job high is nominated to n1" in table.stderr
    config = server.file("config.yaml", {"actions": ["allocate"]})
    assert simulate(server, file, "--config", config)["jobs"]["high"]["startedAt"] == 100
    assert not server.state.exists()


@pytest.mark.parametrize(
    ("manifests", "cause"),
    [
        (
            [timed(job(), duration="long")],
            "metadata.annotations.batchyard.io/duration: must be a length of time",
        ),
        ([job(queue="nowhere")], "spec.queue: there is no queue nowhere"),
        ([queue("a", guarantee={GPU: 2}, capability={GPU: 1})], "above the capability of a"),
        ([{"format": "batchyard.io/snapshot/v1", "now": "soon"}], "now: must be float, not str"),
    ],
)
def test_a_bad_scenario_is_refused(server, manifests, cause):
    result = server.run("simulate", server.file("scenario.yaml", *manifests))
    assert (result.returncode, cause in result.stderr) == (1, True), result.stderr


def test_an_admin_asks_why_previews_a_change_and_replays_a_snapshot(server):
    api = server.start("--nodes", server.file("nodes.yaml", node("n1", gpu=2)))
    api.apply(queue("default", capability={GPU: 1}))
    limited = {"gpu": 1, "spec": {"activeDeadlineSeconds": 600}}
    api.reaches(api.submit(job("running", "sleep 999", **limited)), "Running")
    api.apply(job("first", **limited), job("second", **limited))
    assert server.run("why", "second").stdout.splitlines() == [
        f"job second is Pending: queue default allows 1 {GPU}: 1 in use, 1 asked",
        "It is number 2 in line in queue default, behind first.",
        "Going by time limits, it should start within 19m.",
    ]
    preview = server.run("preview", "-f", server.file("queue.yaml", queue("default")))
    assert preview.stdout.splitlines()[-1].split() == ["start", "first", "default", "1"]
    (server.folder / "snapshot.json").write_text(server.run("snapshot").stdout)
    assert server.run("replay", "snapshot.json").stdout.endswith("2 reasons: as recorded\n")
    assert simulate(server, "snapshot.json")["jobs"]["second"]["startedAt"] > 1100
    api.apply(queue("default", capability={GPU: 1}, minRuntime="5m"), queue("late", weight=0))
    big = api.submit(job("big", queue="late", gpu=2))
    eventually(lambda: api.job(big)["reasonCode"])
    preview = server.run("preview", "-f", server.file("late.yaml", queue("late", deserved={GPU: 2})))
    assert re.search(r"evict in [2-5]m +running +default", preview.stdout), preview.stdout
