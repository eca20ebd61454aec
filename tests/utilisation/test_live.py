"""A real Prometheus and node-exporter, and a real API server."""

import json
import threading
from contextlib import ExitStack

import psutil
import pytest

from batchyard.manifests.metric_names import DEFAULT_QUERIES
from batchyard.server.tasks import read_utilisation
from batchyard.utilisation.collector import Collector
from batchyard_scheduler.model.readings import READ_AT, Readings
from tests.support.kube import NODES
from tests.support.manifests import job, node
from tests.support.readings import reading_affinity
from tests.support.waiting import eventually
from tests.utilisation.servers import running, serving

pytestmark = [pytest.mark.apiserver, pytest.mark.prometheus]

BUSY = "metrics.gpu.utilization"
COLLECTORS = [
    f"--collector.{each}" for each in ("cpu", "meminfo", "filesystem", "diskstats", "netdev", "time")
]


def dcgm(headers, body):
    lines = [
        f'DCGM_FI_DEV_{name}{{gpu="{gpu}",UUID="GPU-{host}-{gpu}",Hostname="{host}"}} {value}\n'
        for host, mean in (("n1", 45), ("n2", 70), ("n3", 55))
        for gpu, busy in enumerate((mean - 10, mean + 10))
        for name, value in (("GPU_UTIL", busy), ("FB_USED", 1000), ("FB_FREE", 3000))
    ]
    return 200, "".join(lines)


@pytest.fixture
def prometheus(tmp_path, settings):
    with ExitStack() as stack:
        exporter = stack.enter_context(
            running("prometheus-node-exporter", "--collector.disable-defaults", *COLLECTORS)
        )
        targets = {"node": exporter, "dcgm": stack.enter_context(serving(dcgm))}
        jobs = [{"job_name": name, "static_configs": [{"targets": [each]}]} for name, each in targets.items()]
        (file := tmp_path / "prometheus.json").write_text(
            json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs})
        )
        server = running("prometheus", f"--config.file={file}", f"--storage.tsdb.path={tmp_path / 'series'}")
        settings.PROMETHEUS_URL = f"http://{stack.enter_context(server)}"
        yield


def test_from_exporters_to_placement(prometheus, kube, control, api):
    def annotations(name):
        return kube.call("GET", f"{NODES}/{name}")["metadata"].get("annotations", {})

    def nodes_of(job_id, count):
        return sorted(pod["spec"]["nodeName"] for pod in kube.await_pods(job_id, count))

    def after_a_round():
        read_utilisation()
        eventually(lambda: "utilisation" not in [each.name for each in threading.enumerate()], seconds=90)
        return annotations("n1")

    cluster = [node(name, gpu=2) for name in ("n1", "n2", "n3")]
    cluster[0]["status"]["addresses"] = [{"type": "InternalIP", "address": "127.0.0.1"}]  # node-exporter's
    cluster[1]["metadata"]["annotations"] = {"theirs": "kept", "metrics.dropped": "1"}
    kube.add_nodes(*cluster)
    control.configure(scoring={"seed": 0}, utilisation={"queries": {"metrics.broken": "sum("}})
    control.on_cluster(kube.config)
    quiet, busy = (reading_affinity(operator, "60%", weight=100) for operator in ("Lt", "Gt"))
    assert nodes_of(api.submit(job("before", pod=busy)), 1) == ["n1"]
    needy = api.submit(job("needy", pod=reading_affinity("Exists")))
    api.waits(needy, "NoNodeFits")

    # In a container, there may be no disk, file system or network device for node-exporter to report.
    expected = {name for name in DEFAULT_QUERIES if not name.startswith(("metrics.disk", "metrics.network"))}
    notes = eventually(after_a_round, lambda found: found.keys() >= expected, seconds=90)
    values = Readings.from_manifest({"metadata": {"annotations": notes}}).values
    assert values["metrics.memory.utilization"] == pytest.approx(psutil.virtual_memory().percent, abs=25)
    written = annotations("n2")
    assert written == {"theirs": "kept", BUSY: "70%", "metrics.gpu.memory": "25%", READ_AT: written[READ_AT]}

    kube.await_pods(needy, 1)
    control.idle()
    assert nodes_of(api.submit(job("busy", pod=busy)), 1) == ["n2"]
    assert nodes_of(api.submit(job("quiet", replicas=2, gpu=2, pod=quiet)), 2) == ["n1", "n3"]
    # No other query is at fault, and a reading that is as it was is not written again.
    [problem] = Collector().run_round()
    assert problem.startswith("Prometheus gives no metrics.broken: it answered 400")
    assert annotations("n2") == written
    assert "127.0.0.1" not in json.dumps(api.get("snapshot/"))
