"""A team's queue, with one user of each standing."""

from types import SimpleNamespace

import pytest
from django.test import Client

from batchyard.accounts.models import User
from batchyard.manifests.field import Field
from batchyard.teams.memberships import grant
from tests.support.api import api_for
from tests.support.manifests import GPU, queue


def give_role(username, role, queue):
    grant(User.objects.get(username="admin"), Field({"queue": queue, "user": username, "role": role}))


def pages_of(username):
    client = Client()
    client.force_login(User.objects.get(username=username), "django.contrib.auth.backends.ModelBackend")
    return client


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
