"""The real scheduler service on threads of the test's process. Celery is left to the end-to-end tests."""

import json
import threading
from types import SimpleNamespace
from uuid import uuid4

import pytest

from batchyard.controller.leader import Leader
from batchyard.controller.service import SchedulerService
from batchyard.leadership import wakeups
from tests.support.waiting import eventually


class Control:
    def __init__(self, settings, folder):
        self.settings, self.folder = settings, folder
        self.wake = threading.Event()
        self.service = None
        self.ticks = 0

    def on_local_nodes(self, *nodes):
        (self.folder / "nodes.json").write_text(json.dumps(nodes))
        self.settings.NODES_FILE = str(self.folder / "nodes.json")
        return self.start()

    def configure(self, **config):
        """For the next start."""
        (file := self.folder / f"config-{uuid4()}.json").write_text(json.dumps(config))
        self.settings.CONFIG_FILE = str(file)

    def on_cluster(self, kubeconfig):
        self.settings.CLUSTER, self.settings.KUBECONFIG = "kubernetes", str(kubeconfig)
        return self.start()

    def start(self):
        self.service = SchedulerService(self.wake)
        self.service.start()
        return self

    def stop(self):
        if self.service:
            self.service.stop()

    def restart(self):
        self.stop()
        self.start()

    def idle(self, ticks=8):
        """Lets some cycles pass, to show that something does not happen."""
        target = self.ticks + ticks
        eventually(lambda: self.ticks >= target)


@pytest.fixture
def control(transactional_db, settings, tmp_path, tmp_path_factory, monkeypatch):
    # Local pods inherit HOME, and a shell in one would run the startup files of whoever runs the tests.
    monkeypatch.setenv("HOME", str(tmp_path_factory.getbasetemp()))
    settings.STATE, settings.CYCLE_SECONDS = tmp_path, 0.04
    settings.STORAGES = settings.STORAGES | {
        "logs": settings.STORAGES["logs"] | {"OPTIONS": {"location": tmp_path / "logs"}}
    }
    control, tick = Control(settings, tmp_path), Leader.tick

    def counted_tick(leader):
        tick(leader)
        control.ticks += 1

    monkeypatch.setattr(Leader, "tick", counted_tick)
    monkeypatch.setattr(wakeups, "_sender", lambda _: SimpleNamespace(add=lambda task: control.wake.set()))
    yield control
    control.stop()
