"""Flows without a scheduler: the test says when time passes, and how each job ends."""

import threading
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.utils import timezone

from batchyard.core.ids import new_id
from batchyard.jobs import lifecycle, store
from batchyard.jobs.models import Job
from batchyard_jobflow.tasks import advance_due
from batchyard_scheduler.model.decisions import Placement


class Desk:
    def __init__(self, api):
        self.api, self.now, self.id = api, timezone.now(), None

    def start(self, *manifests):
        """The last of them is the flow."""
        self.id = self.api.apply(*manifests)[-1]
        return self.settle()

    def settle(self):
        while advance_due():
            pass
        return self

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
        return self.settle()

    def command(self, command, status=200, **arguments):
        answer = self.api.ok("POST", f"flows/{self.id}/{command}/", arguments, status)
        self.settle()
        return answer

    @property
    def flow(self):
        return self.api.flow(self.id)

    @property
    def phases(self):
        return {name: each["phase"] for name, each in self.flow["steps"].items()}

    @property
    def running(self):
        """The unfinished jobs, without the flow's name."""
        return sorted(job.name.removeprefix("flow-") for job in Job.objects.unfinished())

    def job(self, name):
        return Job.objects.filter(name__in=[name, f"flow-{name}"]).latest("id")

    def container(self, name):
        return self.job(name).spec["tasks"][0]["template"]["spec"]["containers"][0]

    def finish(self, *names, code=0, output=""):
        for name in names:
            end_job(self.job(name).id, code, output)
        return self.settle()


@transaction.atomic
def end_job(job_id, code=0, output=""):
    [before], now = store.load([job_id]).values(), timezone.now()
    places = [Placement(task, "node", {}) for task in before.vacancies().elements()]
    job = lifecycle.place(before, places, now, new_id)
    for pod in job.members():
        facts = {"uid": "1", "exit_code": code, "output": output, "message": f"code {code}"}
        job.change_pod(pod, phase="Failed" if code else "Succeeded", started_at=now, finished_at=now, **facts)
    store.save([(before, lifecycle.step(job, now))])


@pytest.fixture
def desk(api, monkeypatch, caplog):
    desk = Desk(api)
    monkeypatch.setattr(timezone, "now", lambda: desk.now)
    yield desk
    assert not [each.message for each in caplog.get_records("call") if each.levelname == "ERROR"]


@pytest.fixture
def flow_worker(transactional_db):
    """In place of a Celery worker, beside the `control` fixture."""
    stopping = threading.Event()

    def work():
        while not stopping.wait(0.03):
            advance_due()
        connection.close()

    (thread := threading.Thread(target=work)).start()
    yield
    stopping.set()
    thread.join()
