"""The stream of changes, and followed logs, on the real web server."""

import threading
from contextlib import ExitStack
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.utils import timezone

from batchyard.changes.log import expire_changes
from batchyard.changes.models import Batch
from batchyard.jobs.lifecycle import commands
from batchyard.jobs.management import change_all
from batchyard.jobs.models import Job
from batchyard.queues.models import Membership
from batchyard_client import Client, Gone, Unavailable
from tests.support.manifests import flow, job, labelled, node, step


def told(client, cursor, **filters):
    return [(each.type, each.name, each.phase) for each in client.changes.watch(cursor, timeout=0, **filters)]


def test_each_reader_gets_what_they_may_view_and_can_resume_anywhere(web, team):
    viewer, outsider = (Client(web.url, each.token) for each in (team.viewer, team.outsider))
    start = viewer.changes.cursor()
    first, _, started = team.submitter.apply(
        job("a", queue="team"), labelled(job("b", queue="team"), x="1"), flow(step("s"), queue="team")
    )
    team.submitter.cancel(first)
    team.submitter.ok("DELETE", f"flows/{started}/", status=204)
    everything = [
        ("created", "a", "Pending"),
        ("created", "b", "Pending"),
        ("created", "flow", "Pending"),
        ("changed", "a", "Terminated"),
        ("deleted", "flow", "Pending"),
    ]
    assert (told(viewer, start), told(outsider, start)) == (everything, [])
    assert told(viewer, start, selector="x=1") == everything[1:2]
    for number, change in enumerate(viewer.changes.watch(start, timeout=0), 1):
        assert told(viewer, change.cursor) == everything[number:]
    Membership.objects.filter(user__username="viewer").delete()
    assert told(viewer, start) == []


def test_a_watch_goes_on_through_a_restart_and_an_old_cursor_is_refused(web, api):
    client = Client(web.url, api.token)
    changes = client.changes.watch(start := client.changes.cursor(), timeout=60)
    api.submit(job("before"))
    assert next(changes).name == "before"
    web.stop()
    api.submit(job("meanwhile"))
    web.start()
    assert next(changes).name == "meanwhile"
    changes.close()
    Batch.objects.update(at=timezone.now() - timedelta(days=2))
    expire_changes()
    with pytest.raises(Gone):
        told(client, start)


@pytest.mark.postgres
def test_a_change_that_commits_late_is_not_passed_over(web, api):
    client, written, release = Client(web.url, api.token), threading.Event(), threading.Event()
    api.submit(job("slow"))
    start = client.changes.cursor()

    def cancel_slowly():
        with transaction.atomic():
            change_all({Job.objects.get().id: commands.cancel}, "test")
            written.set()
            release.wait(60)
        connection.close()

    (thread := threading.Thread(target=cancel_slowly)).start()
    written.wait(60)
    api.submit(job("quick"))
    [quick] = client.changes.watch(start, timeout=0)
    release.set()
    thread.join()
    assert told(client, quick.cursor) == [("changed", "slow", "Terminated")]


def test_more_logs_are_followed_than_there_are_threads_until_the_right_ends(control, web, team):
    control.on_local_nodes(node("a"))
    key, viewer = (
        team.submitter.submit(job(script="echo up; sleep 99", queue="team")),
        Client(web.url, team.viewer.token),
    )
    with ExitStack() as stack:
        answers = [
            stack.enter_context(viewer.http.open("GET", f"jobs/{key}/logs/", follow=True)) for _ in range(40)
        ]
        assert {each.readline() for each in answers} == {b"up\n"}
        assert viewer.jobs.get(key).name == "job"
        Membership.objects.filter(user__username="viewer").delete()
        with pytest.raises(Unavailable):
            answers[0].read()
