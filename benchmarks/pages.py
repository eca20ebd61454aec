"""Times the list pages over HTTP with 100,000 jobs, as a site admin and as one team's admin.

python benchmarks/pages.py [JOBS]
"""

import os
import random
import statistics
import sys
import time
from datetime import timedelta

import django
import urllib3
from installation import Installation, running

PAGES = (
    "/",
    "/jobs/",
    "/jobs/?phase=Failed&queue=team-3",
    "/jobs/?q=999",
    "/jobs/?q=no-such-job",
    "/jobs/?sort=-priority",
    "/jobs/?sort=name&page=200",
    "/flows/",
    "/queues/",
    "/nodes/",
    "/usage/",
    "/account/audit/",
)
TEAMS = [f"team-{number}" for number in range(20)]


def fill(server: Installation, count: int) -> None:
    """Finished jobs of the past month, each with its pod and its audit entry, and 1,000 that wait."""
    from django.db import transaction
    from django.utils import timezone

    from batchyard.accounts.audit import AuditedChange, audit_all
    from batchyard.accounts.models import User
    from batchyard.core.bulk import chunks
    from batchyard.core.ids import new_id
    from batchyard.jobs import store
    from batchyard.jobs.models import Job
    from batchyard.jobs.state import JobState, PodState

    head = {"apiVersion": "batchyard.io/v1"}
    server.call("POST", "apply/", [head | {"kind": "Queue", "metadata": {"name": name}} for name in TEAMS])
    container = {
        "name": "main",
        "image": "x",
        "command": ["true"],
        "resources": {"limits": {"nvidia.com/gpu": 8}},
    }
    tasks = [{"name": "main", "template": {"spec": {"containers": [container]}}}]
    waiting = [
        head
        | {"kind": "Job", "metadata": {"name": f"w{n}"}, "spec": {"queue": TEAMS[n % 20], "tasks": tasks}}
        for n in range(1000)
    ]
    server.call("POST", "jobs/", waiting)
    owners = [User.objects.create(username=f"user-{number}").pk for number in range(50)]
    model, rng, now = Job.objects.earliest("id"), random.Random(1), timezone.now()
    for numbers in chunks(range(count - len(waiting)), 2000):
        pairs = []
        for number in numbers:
            began = now - timedelta(days=30 * (1 - number / count))
            ended = min(now, began + timedelta(minutes=rng.randrange(600)))
            name, queue, owner = f"train-{number}", rng.choice(TEAMS), rng.choice(owners)
            job = JobState(new_id(), name, "default", queue, owner, model.spec, rng.randrange(5), began)
            job.phase, job.counts, job.due_at = rng.choice(["Completed"] * 9 + ["Failed"]), model.counts, None
            job.started_at, job.finished_at = began, ended
            pod = PodState(
                new_id(), "main", 0, 1, 1, "n1", {"cpu": 8000, "nvidia.com/gpu": 8000}, began, "Succeeded"
            )
            pairs.append((job, ran := job.copy()))
            ran.pods[pod.id] = pod._replace(started_at=began, finished_at=ended, gone=True)
        with transaction.atomic():
            store.insert([(job, {"annotations": {}, "digest": ""}) for job, _ in pairs])
            store.save(pairs)
            audit_all(
                "admin", (AuditedChange("submit", "Job", job.name, job.queue, None, {}) for job, _ in pairs)
            )


def meter() -> None:
    """Does what the worker and the database would have done over that month."""
    from django.db import connection

    from batchyard.jobs.models import Pod
    from batchyard.reports import metering

    for _ in range(Pod.objects.count() // 20_000 + 1):
        metering.roll_up()
    metering.sweep()
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")


def time_pages(server: Installation, username: str) -> None:
    from django.test import Client

    from batchyard.accounts.models import User

    client = Client()
    client.force_login(User.objects.get(username=username), "django.contrib.auth.backends.ModelBackend")
    pool = urllib3.PoolManager(headers={"Cookie": f"batchyard_session={client.session.session_key}"})
    for page in PAGES:
        seconds = []
        for _ in range(15):
            began = time.perf_counter()
            answer = pool.request("GET", server.url + page, redirect=False)
            seconds.append(time.perf_counter() - began)
            assert answer.status == 200, (page, answer.status)
        print(f"{username:<8}{page:<36}{statistics.median(seconds) * 1000:>5.0f} ms", flush=True)


def main(count: int) -> None:
    with running() as server:
        os.environ.update(BATCHYARD_STATE=str(server.state), DJANGO_SETTINGS_MODULE="batchyard.settings")
        django.setup()
        fill(server, count)
        meter()
        server.call("POST", "memberships/", {"queue": "team-3", "user": "user-3", "role": "admin"})
        for username in ("admin", "user-3"):
            time_pages(server, username)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
