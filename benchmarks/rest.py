"""Submissions and lists over REST, with 1,000,000 finished jobs stored and the scheduler running.

with-services python benchmarks/rest.py [JOBS]
"""

import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
from installation import Installation, job, running, submit_all

SIZE = {"nvidia.com/gpu": "8"}  # more than this machine has, so the jobs wait
LISTS = (
    "",
    "phase=Failed",
    "phase=Pending",
    "queue=team-3",
    "name=old-777",
    "owner=admin&phase=Failed",
    "queue=team-3&phase=Failed",
    "queue=team-3&phase=Running",
    "namespace=elsewhere",
)
_VARIED = {
    "id": "lpad(to_hex(n), 32, '0')::uuid",
    "name": "'old-' || n",
    "queue": "'team-' || n / 10 %% 20",
    "phase": "CASE WHEN n %% 10 = 0 THEN 'Failed' ELSE 'Completed' END",
    "finished_at": "now()",
    "logs_expired": "true",
    "due_at": "NULL",
    "verdict_id": "NULL",
}


def fill(server: Installation, count: int) -> None:
    """Copies of one real job's row."""
    server.call("POST", "jobs/", job("model", "default", 1, SIZE))
    with psycopg.connect(os.environ["BATCHYARD_DATABASE_URL"], autocommit=True) as database:
        columns = [each.name for each in database.execute("SELECT * FROM jobs_job").description or ()]
        values = ", ".join(_VARIED.get(each, each) for each in columns)
        database.execute(
            f"INSERT INTO jobs_job SELECT {values} FROM jobs_job, generate_series(1, %s) n", [count]
        )
        database.execute("VACUUM ANALYZE")
        database.execute("CHECKPOINT")


def one_by_one(server: Installation, clients: int, count: int = 1000) -> float:
    jobs = [job(f"single-{clients}-{each}", "default", 1, SIZE) for each in range(count)]
    began = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(lambda each: server.call("POST", "jobs/", each), jobs))
    return count / (time.perf_counter() - began)


def main(count: int) -> None:
    with running() as server:
        print("storing the history...", file=sys.stderr)
        fill(server, count)
        single, several = one_by_one(server, 1), one_by_one(server, 4)
        print(f"one by one: {single:.0f} a second from one client, {several:.0f} from four")
        began = time.perf_counter()
        submit_all(server, (job(f"bulk-{each}", "default", 1, SIZE) for each in range(10_000)))
        print(f"in bulk, 1,000 a request: {10_000 / (time.perf_counter() - began):.0f} jobs a second")
        time.sleep(5)
        for query in LISTS:
            times = []
            for _ in range(40):
                began = time.perf_counter()
                server.call("GET", f"jobs/?{query}")
                times.append((time.perf_counter() - began) * 1000)
            print(f"jobs/?{query}: p95 {statistics.quantiles(times, n=20)[-1]:.0f} ms", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
