"""A flow or a schedule whose turn raises is requeued with backoff, and holds up no other."""

import logging
from collections import Counter
from datetime import timedelta

import pytest
from django.db import OperationalError

from batchyard.core.errors import NotFound
from batchyard_jobflow import tasks
from batchyard_jobflow.flows import engine, retention
from batchyard_jobflow.models import Flow
from batchyard_jobflow.schedules import firing
from tests.support.flows import end_job
from tests.support.manifests import cronjob, flow, step


@pytest.fixture
def spoil(monkeypatch, caplog):
    """Makes a function raise for what is named `bad`, and counts how often it did."""
    caplog.set_level(logging.CRITICAL, "batchyard_jobflow")

    def spoil(holder, name, error):
        real, calls = getattr(holder, name), Counter()

        def spoiled(first, *rest):
            if getattr(first, "flow", first).name.startswith("bad") and not calls["mended"]:
                calls["raised"] += 1
                raise error
            return real(first, *rest)

        monkeypatch.setattr(holder, name, spoiled)
        return calls

    return spoil


@pytest.mark.parametrize(
    ("error", "tries"), [(KeyError("x"), 3), (NotFound("a job"), 3), (OperationalError("row too big"), 7)]
)
def test_a_flow_that_raises_is_tried_rarely_and_says_so(desk, spoil, error, tries):
    desk.start(flow(step("a"), step("b", "a"), name="bad"))
    calls = spoil(engine.Engine, "advance", error)
    end_job(desk.job("bad-a").id)
    for _ in range(65):
        assert not tasks.advance_due()
        desk.now += timedelta(seconds=1)
    assert calls["raised"] == tries
    assert "an error in Batchyard holds it up" in desk.flow["message"]
    calls["mended"] = 1
    assert (desk.wait(30).running, desk.flow["message"]) == (["bad-b"], "")


def test_a_schedule_that_raises_is_tried_rarely_and_says_so(desk, spoil):
    desk.start(cronjob("@every 1h", "bad")).wait(3600)
    calls = spoil(firing, "_prune", KeyError("x"))
    desk.finish(*desk.running)
    for _ in range(40):
        desk.wait(1)
    assert calls["raised"] == 2
    assert "an error in Batchyard holds it up" in desk.api.get(f"cronjobs/{desk.id}/")["message"]
    calls["mended"] = 1
    assert desk.wait(30).api.get(f"cronjobs/{desk.id}/")["message"] == ""


def test_flows_that_raise_leave_the_turns_to_others(desk, spoil):
    desk.start(*(flow(step("a"), step("b", "a"), name=name) for name in ("bad-1", "bad-2", "good")))
    spoil(engine.Engine, "advance", KeyError("x"))
    assert desk.finish("bad-1-a", "bad-2-a").finish("good-a").running == ["good-b"]


def test_an_old_flow_that_cannot_be_deleted_keeps_no_other(desk, spoil, settings):
    settings.HISTORY_DAYS = 1
    desk.start(flow(step("a"), name="bad"), flow(step("a"), name="good"))
    desk.finish("bad-a").wait(1).finish("good-a").wait(2 * 86400)
    spoil(retention, "remove_flow", KeyError("x"))
    tasks.expire_flows()
    assert [each.name for each in Flow.objects.all()] == ["bad"]
