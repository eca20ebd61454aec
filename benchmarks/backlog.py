"""The whole system at full size: 5,000 nodes, 50,000 placed pods, 200 queues and 100,000 waiting jobs.

    with-cluster with-services python benchmarks/backlog.py [SCALE]

At the end the backlog is made ten times as long.
There is no kubelet, so a placed pod stays Pending. It takes its node's space all the same.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from itertools import count

import kube
import psutil
import psycopg
from installation import Installation, job, processes_of, running, scheduler_process, submit_all

QUEUES = 200
_IDLE_SECONDS = 35  # long enough to take in the periodic look at every waiting job
_names = count()

database = psycopg.connect(os.environ["BATCHYARD_DATABASE_URL"], autocommit=True)


def value(query: str, *arguments: object) -> int:
    return int((database.execute(query, arguments).fetchone() or [0])[0] or 0)


def wait_for(is_done: Callable[[], object], pause: float) -> None:
    deadline = time.monotonic() + 900
    while not is_done():
        assert time.monotonic() < deadline, "it took more than 15 minutes"
        time.sleep(pause)


def submit_one(server: Installation) -> str:
    return str(server.call("POST", "jobs/", job(f"fits-{next(_names)}", "q0", 1, {"cpu": "1"}))["id"])


def await_placed(job_id: str) -> None:
    wait_for(lambda: value("SELECT placements FROM jobs_job WHERE id = %s", job_id), 0.003)


def time_to_place(server: Installation) -> float:
    times = []
    for _ in range(15):
        began = time.perf_counter()
        await_placed(submit_one(server))
        times.append(time.perf_counter() - began)
        time.sleep(0.6)
    return statistics.median(times)


def fill_nodes(server: Installation, nodes: int) -> None:
    """Ten pods a node, which take all the GPUs."""
    for kind, replicas, size in (("gpu", 8, {"cpu": "4", "nvidia.com/gpu": "1"}), ("cpu", 2, {"cpu": "4"})):
        submit_all(
            server, (job(f"{kind}-{each}", f"q{each % QUEUES}", replicas, size) for each in range(nodes))
        )
    wait_for(lambda: value("SELECT count(*) FROM jobs_pod WHERE uid <> ''") >= nodes * 10, 2)


def fill_queues(server: Installation, jobs: int) -> None:
    sizes = [{"cpu": str(1 + each), "nvidia.com/gpu": "1"} for each in range(7)]
    submit_all(server, (job(f"j{each}", f"q{each % QUEUES}", 2, sizes[each % 7]) for each in range(jobs)))
    wait_for(lambda: value("SELECT count(*) FROM jobs_job WHERE verdict_id IS NOT NULL") >= jobs, 2)


def report_idling() -> None:
    query = "SELECT relname, n_tup_ins + n_tup_upd + n_tup_del FROM pg_stat_user_tables"
    time.sleep(12)  # PostgreSQL's own counts lag by up to 10 s
    scheduler, before = scheduler_process(), dict(database.execute(query).fetchall())
    began = sum(scheduler.cpu_times()[:2])
    time.sleep(_IDLE_SECONDS)
    cpu = (sum(scheduler.cpu_times()[:2]) - began) / _IDLE_SECONDS
    writes = {table: rows - before[table] for table, rows in database.execute(query) if rows != before[table]}
    print(f"nothing new: {cpu * 1000:.0f} ms of the scheduler's CPU a second; rows written: {writes}")


def report_why(server: Installation) -> None:
    def slowest_twentieth(path: str) -> float:
        times = []
        for _ in range(400):
            began = time.perf_counter()
            server.call("GET", path)
            times.append(time.perf_counter() - began)
            time.sleep(0.02)
        return statistics.quantiles(times, n=20)[-1] * 1000

    path = f"jobs/{server.call('GET', 'jobs/?name=j0')['results'][0]['id']}/"
    why, read = slowest_twentieth(f"{path}why/"), slowest_twentieth(path)
    print(f"why, 95th percentile: {why:.1f} ms, against {read:.1f} ms for reading the job", flush=True)


def report_failovers(server: Installation) -> None:
    """A second scheduler stands by. The leader that was frozen stands by once it has been woken."""
    with server.standby() as standby:
        for event, leader in (("freeze", scheduler_process()), ("kill", standby)):
            others = (each for each in processes_of("scheduler") if each.pid != leader.pid)
            await_quiet(next(others))
            (leader.kill if event == "kill" else leader.suspend)()
            began = time.perf_counter()
            await_placed(submit_one(server))
            print(f"from a {event} to the first decision: {time.perf_counter() - began:.1f} s", flush=True)
            if event == "freeze":
                leader.resume()


def await_quiet(scheduler: psutil.Process) -> None:
    """It has loaded all that there is to load."""
    time.sleep(5)
    wait_for(lambda: scheduler.cpu_percent(interval=5) < 40, 0)


def report_restart(server: Installation) -> None:
    (old := scheduler_process()).terminate()
    wait_for(lambda: not old.is_running() or old.status() == psutil.STATUS_ZOMBIE, 0.05)
    began = time.perf_counter()
    await_placed(submit_one(server))
    took, memory = time.perf_counter() - began, scheduler_process().memory_info().rss / 2**30
    print(f"with no standby, from a restart to the first decision: {took:.1f} s, and then {memory:.2f} GiB")


def copy_backlog(times: int) -> None:
    """Submitting so many would take a quarter of an hour. The scheduler sees them once it is restarted."""
    varied = {"id": "md5(id::text || n)::uuid", "name": "name || '-' || n"}
    columns = [each.name for each in database.execute("SELECT * FROM jobs_job LIMIT 0").description or ()]
    values = ", ".join(varied.get(each, each) for each in columns)
    database.execute(
        f"INSERT INTO jobs_job SELECT {values} FROM jobs_job, generate_series(1, %s) n WHERE placements = 0",
        [times],
    )
    database.execute("VACUUM ANALYZE")


def main(scale: float) -> None:
    kube.add_nodes(nodes := int(5000 * scale))
    with running("--kubeconfig", os.environ["KUBECONFIG"]) as server:
        queues = [{"kind": "Queue", "metadata": {"name": f"q{each}"}} for each in range(QUEUES)]
        server.call("POST", "apply/", [each | {"apiVersion": "batchyard.io/v1"} for each in queues])
        print("placing pods...", file=sys.stderr)
        fill_nodes(server, nodes)
        alone = time_to_place(server)
        print("submitting the backlog...", file=sys.stderr)
        fill_queues(server, int(100_000 * scale))
        database.execute("VACUUM ANALYZE")
        report_idling()
        behind = time_to_place(server)
        print(f"a job that fits: {behind * 1000:.0f} ms behind the backlog, {alone * 1000:.0f} ms with none")
        print(f"scheduler memory: {scheduler_process().memory_info().rss / 2**30:.2f} GiB")

        report_why(server)
        report_failovers(server)

        report_restart(server)

        print("copying the backlog...", file=sys.stderr)
        copy_backlog(9)
        report_restart(server)
        await_quiet(scheduler_process())
        behind, memory = time_to_place(server), scheduler_process().memory_info().rss / 2**30
        waiting = value("SELECT count(*) FROM jobs_job WHERE placements = 0")
        print(f"a job that fits: {behind * 1000:.0f} ms behind {waiting:,} jobs, which take {memory:.2f} GiB")


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 1)
