"""A team's queue, with one user of each standing."""

from types import SimpleNamespace

import pytest
from django.test import Client

from batchyard.accounts.models import User
from batchyard.controller.publishers.nodes import NodeSync
from batchyard.controller.publishers.queues import QueueSync
from batchyard.leadership import lease
from batchyard.leadership.models import Lease
from batchyard.manifests.field import Field
from batchyard.queues.policy import current_policy
from batchyard.teams.memberships import grant
from batchyard_scheduler.model.node import Node
from batchyard_scheduler.scheduler import Scheduler
from tests.support.api import api_for
from tests.support.manifests import GPU, queue


def give_role(username, role, queue):
    grant(User.objects.get(username="admin"), Field({"queue": queue, "user": username, "role": role}))


def pages_of(username):
    client = Client()
    client.force_login(User.objects.get(username=username), "django.contrib.auth.backends.ModelBackend")
    return client


def publish_cluster(*nodes):
    """Stores the figures that a scheduler would for these idle nodes, without starting one."""
    term, scheduler = lease.Term(lease.acquire("test")), Scheduler()
    scheduler.cache.set_queues(current_policy().tree.given)
    for each in nodes:
        scheduler.cache.set_node(Node.from_manifest(each))
    QueueSync(term, scheduler).store_figures()
    NodeSync(term, scheduler.cache).store()
    lease.release(Lease.objects.get().epoch)


@pytest.fixture
def team(api):
    """Roles are in `org`, and jobs go in `team` below it. `lead` is the queue admin."""
    api.apply(
        queue("org", deserved={GPU: 8}, guarantee={GPU: 2}), queue("team", parent="org"), queue("other")
    )
    cast = {name: api_for(name) for name in ("outsider", "viewer", "submitter", "lead")}
    for name, role in (("viewer", "viewer"), ("submitter", "submitter"), ("lead", "admin")):
        give_role(name, role, "org")
    return SimpleNamespace(admin=api, **cast)
