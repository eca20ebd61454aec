import csv
import io
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from uuid import UUID

import pytest
from django.db import connections

from batchyard.accounts.models import User
from batchyard.jobs.models import Job, Pod
from batchyard.queues.models import Figures
from batchyard.reports import metering
from batchyard.reports.metering import roll_up
from batchyard.reports.models import MINUTE, Bucket, Capacity
from batchyard.server import tasks
from tests.support.history import at, ran, set_time
from tests.support.manifests import GPU, job

ALWAYS = "from=2025-01-01&to=2025-12-31"


def gpu_hours(api, query=ALWAYS):
    return api.get(f"usage/?{query}")["total"]["gpuHours"]


def test_a_pod_is_clipped_to_the_period(api):
    ran(api.submit(job()), 22.5, 49.25, gpu=2, cpu=500)
    tasks.roll_up_usage()
    assert api.get("usage/?from=2025-03-11&to=2025-03-11")["results"] == [
        {"queue": "default", "user": "admin", "gpuHours": 48, "cpuHours": 12, "memoryGiBHours": 0}
    ]
    assert gpu_hours(api, "from=2025-03-10&to=2025-03-10") == 3
    assert gpu_hours(api, "from=2025-03-10T23:00Z&to=2025-03-12T02:00%2B01:00") == 52
    assert api.get("usage/?from=2025-03-13&to=2025-03-14")["results"] == []


def test_the_command_line_gives_the_hours_with_their_total(api, cli):
    ran(api.submit(job()), 22.5, 49.25, gpu=2, cpu=500)
    tasks.roll_up_usage()
    rows = cli("get usage --from 2025-03-11 --to 2025-03-11 --by user").splitlines()[2:]
    assert [row.split() for row in rows] == [
        [name, "48.00", "12.00", "0.00"] for name in ("admin", "(total)")
    ]


@pytest.mark.parametrize("seed", range(3))
def test_any_history_adds_up_whenever_its_facts_are_learnt(api, monkeypatch, seed):
    chance, key, pods = random.Random(seed), api.submit(job()), []
    for _ in range(25):
        start, gpus = chance.randrange(400) / 4, chance.randint(1, 8)
        end = start + chance.randrange(200) / 4
        pods.append((ran(key, None, None, gpu=gpus), start, end, gpus, chance.uniform(-3, 20)))
    for now in [*sorted(chance.sample(range(120), 8)), 140]:
        set_time(monkeypatch, now)
        for pod, start, end, _, delay in pods:
            pod.update(started_at=at(start) if start + delay <= now or now == 140 else None)
            if end + delay <= now or (now == 140 and end <= now):
                pod.update(finished_at=at(end))
        roll_up()
    for first, last in (sorted(chance.sample(range(141), 2)) for _ in range(15)):
        expected = sum(gpus * max(0, min(end, last) - max(start, first)) for _, start, end, gpus, _ in pods)
        assert gpu_hours(api, f"from={at(first):%FT%H:00}&to={at(last):%FT%H:00}") == expected
    minutes = Bucket.objects.filter(grain=MINUTE)
    expected = sum(gpus * max(0, min(end, 140) - max(start, 133)) for _, start, end, gpus, _ in pods)
    assert sum(each.gpu for each in minutes if each.start < at(140).timestamp()) == expected * 3_600_000


def test_a_running_pod_counts_until_now_and_a_late_end_is_refunded(api, monkeypatch):
    pod = ran(api.submit(job()), 1, None)
    for now in (3, 30, 29):  # a worker's clock may be behind
        set_time(monkeypatch, now)
        roll_up()
    assert gpu_hours(api) == 29
    pod.update(finished_at=at(2.5))
    roll_up()
    assert gpu_hours(api) == 1.5
    assert api.get("usage/?from=2025-03-11&to=2025-03-11")["results"] == []


def test_use_outlives_a_purge_whether_or_not_it_was_counted_before(api, monkeypatch):
    key = api.submit(job())
    set_time(monkeypatch, 5)
    ran(key, 0, 1)
    running = ran(key, 0, None, gpu=10)
    roll_up()
    running.update(finished_at=at(2))
    ran(key, 3, 4, gpu=100)
    Pod.objects.update(gone=True)
    Job.objects.update(deleted_at=at(5), due_at=None)
    tasks.purge()
    assert not Job.objects.exists()
    set_time(monkeypatch, 9)
    roll_up()
    assert gpu_hours(api) == 121


def test_a_long_history_is_counted_over_several_runs_and_through_a_crash(api, monkeypatch):
    key = api.submit(job())
    for _ in range(5):
        ran(key, 0, 1)
    monkeypatch.setattr(metering, "_PODS_PER_RUN", 3)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(metering._Ledger, "save", lambda ledger: 1 / 0)
        roll_up()
    roll_up()
    assert (gpu_hours(api), api.get("usage/")["countedUntil"]) == (3, None)
    roll_up()
    assert gpu_hours(api) == 5
    assert api.get("usage/")["countedUntil"]


def test_the_sweep_finds_a_pod_whose_id_is_out_of_order(api):
    key = api.submit(job())
    ran(key, 0, 1)
    roll_up()
    ran(key, 0, 2, key=UUID(int=1))
    tasks.sweep_usage()
    assert gpu_hours(api) == 3


@pytest.mark.usefixtures("control")  # for real commits that send no wake-up
def test_racing_workers_and_a_purge_count_each_second_once(api, monkeypatch):
    kept, deleted = api.submit(job("kept")), api.submit(job("deleted"))
    set_time(monkeypatch, 2)
    for _ in range(20):
        ran(kept, 0, None)
        ran(deleted, 0, 1).update(gone=True)
    Job.objects.filter(id=deleted).update(deleted_at=at(2), due_at=None)
    monkeypatch.setattr(metering, "_PODS_PER_TRANSACTION", 7)
    work = [roll_up, roll_up, metering.sweep, tasks.purge]
    together = threading.Barrier(len(work))

    def race(task):
        with closing(connections["default"]):
            together.wait()
            task()

    with ThreadPoolExecutor(len(work)) as pool:
        list(pool.map(race, work))
    assert gpu_hours(api) == 60


def test_a_user_sees_their_own_use_and_that_of_their_queues(team):
    ran(team.submitter.submit(job("a", queue="team")), 0, 1)
    ran(team.admin.submit(job("b", queue="other")), 0, 10)
    ran(team.outsider.submit(job("c")), 0, 100)
    roll_up()
    assert [gpu_hours(each) for each in (team.admin, team.viewer, team.outsider)] == [111, 1, 100]
    assert gpu_hours(team.admin, f"{ALWAYS}&queue=org") == 1
    assert gpu_hours(team.viewer, f"{ALWAYS}&user=admin") == 0
    by_user = team.admin.get(f"usage/?{ALWAYS}&by=user")["results"]
    assert [(each["user"], "queue" in each) for each in by_user] == [
        (name, False) for name in ("outsider", "admin", "submitter")
    ]


@pytest.mark.parametrize("name", ['=SUM(1,"2")', "+1", "-1", "@a", "\t=1", " =1"])
def test_csv_keeps_text_as_text(api, name):
    User.objects.update(username=name)
    ran(api.submit(job()), 0, 1.5, cpu=1)
    roll_up()
    answer = api.send("GET", f"usage/?{ALWAYS}&format=csv")
    assert answer.headers["Content-Disposition"] == 'attachment; filename="usage-2025-01-01-2025-12-31.csv"'
    assert list(csv.reader(io.StringIO(answer.content.decode()))) == [
        ["queue", "user", "gpuHours", "cpuHours", "memoryGiBHours"],
        ["default", f"'{name}", "1.5", "0.0015", "0"],
    ]


def test_a_bad_query_is_refused_by_field(api):
    periods = ("from=soon", "to=9999-12-31", "to=2025-03-10T10:30", "from=2025-03-11&to=2025-03-10")
    for query in (*periods, "by=node", "format=xml", "user=%00", "since=2025-03-10"):
        answer = api.send("GET", f"usage/?{query}")
        assert (answer.status, answer.json["errors"][0]["field"]) == (400, query.partition("=")[0])


def test_evicted_runs_and_idle_gpus_are_counted(api, monkeypatch):
    key = api.submit(job())
    ran(key, 1, 4, gpu=2)
    ran(key, 4, 5, gpu=2).update(dismissal="Evicted")
    Capacity.objects.create(resources={GPU: {"allocatable": 8000, "used": 2000, "others": 0, "free": 6000}})
    Figures.objects.create(queue="default", status={"demand": {GPU: "6"}, "used": {GPU: "2"}})
    for minutes in (0, 3, 6):
        set_time(monkeypatch, 6.95 + minutes / 60)
        roll_up()
    found = api.get(f"usage/?{ALWAYS}")
    assert (found["total"]["gpuHours"], found["lostGpuHours"], found["idleGpuHours"]) == (8, 2, 0.4)
