import asyncio
import json
import os
import subprocess
import sys
import threading
from urllib.parse import parse_qs

import pytest

from batchyard.config.utilisation import Collection
from batchyard.utilisation import prometheus
from batchyard.utilisation.collector import Collector
from batchyard.utilisation.directory import Directory
from batchyard.utilisation.writes import plan_writes
from batchyard_scheduler.config import Config
from batchyard_scheduler.model.readings import READ_AT
from tests.utilisation.servers import serving

CPU, IOPS = "metrics.cpu.utilization", "metrics.disk.iops"
EPOCH = "1970-01-01T00:00:00Z"


@pytest.mark.parametrize(
    ("series", "name"),
    [
        ({"node": "b.x.org", "instance": "10.0.0.1:9100"}, "b.x.org"),
        ({"Hostname": "exporter-pod", "instance": "10.0.0.1:9400"}, "a"),
        ({"instance": "[fd00::1]:9100"}, "a"),
        ({"instance": "A.x.org:9100"}, "a"),
        ({"Hostname": "b"}, "b.x.org"),
        ({"Hostname": "host-b"}, "b.x.org"),
        ({"Hostname": "c"}, None),
        ({"instance": "b.y.org:9100"}, None),
        ({"instance": "10.0.0.9:9100"}, None),
    ],
)
def test_a_series_is_matched_to_one_node_or_none(series, name):
    nodes = [{"name": each, "uid": each} for each in ("a", "b.x.org", "c.x.org", "c.y.org", "10")]
    nodes[1]["labels"] = {"kubernetes.io/hostname": "host-b"}
    assert Directory(nodes, {"a": ["10.0.0.1", "fd00::1"]}).node_of(series, Collection().node_labels) == name


@pytest.mark.parametrize(
    ("values", "now", "written"),
    [
        ({CPU: 44, IOPS: 1150}, 200, None),
        ({CPU: 40}, 200, None),
        ({}, 1000, None),
        ({CPU: 40, IOPS: 1000}, 210, {CPU: "40%", IOPS: "1000"}),
        ({CPU: -0.3}, 30, {CPU: "0%", IOPS: None}),
        ({CPU: 44.56, IOPS: 1000}, 30, {CPU: "44.6%", IOPS: "1000"}),
        ({CPU: 40, IOPS: 12345.6}, 30, {CPU: "40%", IOPS: "12350"}),
    ],
)
def test_a_node_is_written_only_for_a_real_change_or_before_it_goes_stale(values, now, written):
    node = {"name": "n", "annotations": {CPU: "40%", IOPS: "1000", READ_AT: EPOCH}}
    patch = plan_writes([node], {"n": values}, now, Collection(), Config(usage_thresholds={CPU: 44.5})).get(
        "n"
    )
    assert (patch and {key: each for key, each in patch.items() if key != READ_AT}) == written


def test_five_thousand_restless_nodes_stay_fresh_within_the_limit_on_writes():
    nodes = {f"n{number}": {"name": f"n{number}"} for number in range(5000)}
    written_at = {}
    for now in range(0, 330, 30):
        measured = {name: {CPU: now / 4} for name in nodes}
        patches = plan_writes(list(nodes.values()), measured, now, Collection(), Config())
        assert len(patches) == 1000
        for name, patch in patches.items():
            nodes[name]["annotations"], written_at[name] = patch, now
    assert (len(written_at), now - min(written_at.values())) == (5000, 120)


def result(kind, found):
    return 200, json.dumps({"status": "success", "data": {"resultType": kind, "result": found}})


def test_a_query_fails_alone_and_credentials_go_only_in_the_header(tmp_path):
    series = [{"metric": {"node": "a"}, "value": [0, each]} for each in ("1.5", "NaN", "+Inf")]
    replies = {
        "good": result("vector", series),
        "scalar": result("scalar", [0, "1"]),
        "proxy": (502, "<html>"),
    }
    collection, seen = {name: name for name in replies}, set()

    def answer(headers, body):
        seen.add(headers["Authorization"])
        return replies[parse_qs(body.decode())["query"][0]]

    (token := tmp_path / "token").write_text("abc\n")
    with serving(answer) as address:
        for source in ((f"http://me:p%40ss@{address}",), (f"http://{address}/", str(token))):
            assert asyncio.run(prometheus.ask(prometheus.Prometheus(*source), collection)) == (
                {"good": [({"node": "a"}, 1.5)]},
                {
                    "scalar": "the query gives a scalar, and must give an instant vector",
                    "proxy": "it answered 502, with no query result",
                },
            )
    assert seen == {"Basic bWU6cEBzcw==", "Bearer abc"}


def test_a_prometheus_that_hangs_is_told_of_once_and_the_cluster_is_left_alone(
    db, settings, monkeypatch, caplog, tmp_path
):
    monkeypatch.setattr(prometheus, "TIMEOUT_SECONDS", 0.1)
    settings.CLUSTER, settings.KUBECONFIG = "kubernetes", str(tmp_path / "never read")
    collector, over = Collector(), threading.Event()
    with serving(lambda headers, body: (over.wait(), (200, ""))[1]) as address:
        settings.PROMETHEUS_URL = f"http://me:secret@{address}"
        problems = [collector.run_round() for _ in range(2)]
        over.set()
    assert problems == [caplog.messages] * 2
    assert caplog.messages[0].endswith(": it cannot be reached: it timed out")


@pytest.mark.parametrize(
    ("url", "printed"),
    [("", "None"), ("http://127.0.0.1:9090", "30.0"), ("http://me:secret@:x", "is not a valid URL")],
)
def test_the_task_is_sent_only_with_an_address(url, printed):
    script = "from batchyard.settings import *; print(PERIODIC_TASKS.get(UTILISATION_TASK))"
    environment = os.environ | {"BATCHYARD_PROMETHEUS_URL": url}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    output = (done.stdout + done.stderr).strip()
    assert (output.endswith(printed), "secret" in output) == (True, False)
