"""What jobs really use, from a real Prometheus and from made-up series."""

import json
import time
from contextlib import ExitStack
from datetime import timedelta
from uuid import UUID

import pytest
from django.utils import timezone

from batchyard.cluster.gpu_holders import holder_ref
from batchyard.leadership.models import Installation
from batchyard.reports import use
from batchyard.reports.models import JobUse
from batchyard.utilisation.collector import Collector
from batchyard.utilisation.jobs import record_use
from batchyard.utilisation.prometheus import Sample
from tests.support.manifests import job, node, queue
from tests.support.waiting import eventually
from tests.utilisation.servers import running, serving


@pytest.fixture
def start(control, api):
    control.on_local_nodes(node("n1", gpu=4))

    def start(name, **fields):
        api.reaches(job_id := api.submit(job(name, "sleep 300", **fields)), "Running")
        return job_id, api.pods(job_id)[0]["name"]

    return start


def on_gpus(pod, *percents, first=0):
    labels = {"exported_namespace": "default", "exported_pod": pod, "pod": "dcgm", "Hostname": "n1"}
    return [Sample(labels | {"gpu": str(number)}, each) for number, each in enumerate(percents, first)]


@pytest.mark.prometheus
def test_a_real_prometheus_feeds_the_chart_and_the_idle_policy(
    start, api, client, settings, tmp_path, admin_user
):
    api.apply(queue("default", idleGpus={"warnAfter": 1, "suspendAfter": 2}))
    (busy, busy_pod), (idle, idle_pod), (unread, _) = (
        start(name, gpu=1, cpu=2) for name in ("busy", "idle", "unread")
    )

    def exporter(headers, body):
        lines = []
        for number, (pod, percent) in enumerate([(busy_pod, 80), (idle_pod, 0)]):
            own = f'namespace="default",pod="{pod}"'
            gpu = f'{{gpu="{number}",UUID="GPU-{number}",Hostname="n1",container="main",{own}}}'
            lines += [f"DCGM_FI_DEV_GPU_UTIL{gpu} {percent}", f"DCGM_FI_DEV_FB_USED{gpu} 2048"]
            for name in ("main", ""):  # the second is the pod's total
                lines.append(f'container_cpu_usage_seconds_total{{container="{name}",{own}}} {time.time()}')
                lines.append(f'container_memory_working_set_bytes{{container="{name}",{own}}} {2**30}')
        return 200, "\n".join(lines) + "\n"

    with ExitStack() as stack:
        scrape = {
            "job_name": "all",
            "static_configs": [{"targets": [stack.enter_context(serving(exporter))]}],
        }
        config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]}
        (file := tmp_path / "prometheus.json").write_text(json.dumps(config))
        server = running("prometheus", f"--config.file={file}", f"--storage.tsdb.path={tmp_path / 'series'}")
        settings.PROMETHEUS_URL = f"http://{stack.enter_context(server)}"
        eventually(
            lambda: (Collector().run_round() and time.sleep(0.3)) or api.job(idle)["phase"] == "Aborted",
            seconds=90,
        )

    assert "as its GPUs were idle" in api.job(idle)["message"]
    assert api.events(idle).count("GpusIdle") == 1
    assert [api.job(each)["phase"] for each in (busy, unread)] == ["Running"] * 2
    peaks = api.get(f"jobs/{busy}/use/")["peaks"]
    assert (peaks["gpu"], peaks["gpuAsked"], peaks["gpuMemory"], peaks["memory"]) == (0.8, 1, 2**31, 2**30)
    assert 0 < peaks["cpu"] < 1.2
    assert [each["name"] for each in api.get("top/")["results"]] == ["busy"]
    client.force_login(admin_user)
    assert "Peak 0.8, of 1 asked for" in client.get(f"/jobs/{busy}/?tab=use").text
    assert "Peak 0, of 1 asked for" in client.get(f"/jobs/{idle}/?tab=use").text
    gpu = api.get("nodes/n1/")["gpus"][0]
    assert (gpu["percent"], [pod["job"] for pod in gpu["pods"]]) == (80, ["busy"])


def test_missing_readings_never_count_as_idle(start, api):
    job_id, pod = start("two", gpu=2)
    now = timezone.now()

    def idle_after(seconds, *percents):
        record_use({"gpu": on_gpus(pod, *percents)}, now + timedelta(seconds=seconds))
        since = JobUse.objects.get().idle_since
        return since and (since - now).seconds

    assert [idle_after(0, 0), idle_after(30, 0, 0), idle_after(60, 0, 0)] == [None, 30, 30]
    assert [idle_after(90), idle_after(120, 0, 0), idle_after(600, 0, 0)] == [None, 120, 600]
    assert idle_after(630, 0, 50) is None
    total = api.get("usage/?from=2020-01-01&to=2099-01-01")["total"]
    assert (total["measuredGpuHours"], total["usedGpuHours"]) == pytest.approx(
        (2 * 150 / 3600, 15 / 3600), abs=1e-5
    )
    assert api.get(f"jobs/{job_id}/use/")["peaks"]["gpu"] == 0.5


def test_sharers_get_their_parts_of_their_holders_readings(start, api, alice):
    (first, _), (second, _) = start("a", gpu=0.25), start("b", gpu=0.75)
    holder = holder_ref(str(Installation.objects.get().uid), "default", "n1#0")
    record_use({"gpu": on_gpus(holder.name, 40)}, timezone.now())
    assert [api.get(f"jobs/{each}/use/")["latest"]["gpu"] for each in (first, second)] == [0.1, 0.3]
    assert alice.get("top/")["results"] == []
    assert alice.send("GET", f"jobs/{first}/use/").status == 404


def test_a_long_history_keeps_its_size_its_means_and_its_peak(start):
    key, now = UUID(start("long", gpu=1)[0]), timezone.now()
    for number in range(400):
        reading = use.Reading(use.Use(gpu=1.0 if number == 7 else 0.5 * (number >= 200)), 0, False)
        use.record({key: reading}, now + timedelta(seconds=30 * number))
    row = JobUse.objects.get()
    means = [each.gpu for _, each in use.points(row)]
    assert (row.step, len(means), row.peaks[0]) == (240, 50, 1.0)
    assert (means[0], set(means[1:25]), set(means[25:])) == (0.125, {0}, {0.5})
