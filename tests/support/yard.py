"""A running job of a user who has only the submitter role, on either back end, behind the real web server."""

import shlex

import pytest
from typer.testing import CliRunner

from batchyard.cli.main import app
from batchyard_client import Client
from batchyard_client.errors import ApiError
from tests.support.manifests import IMAGE, job, node
from tests.support.waiting import eventually

IDLE = "trap exit TERM; sleep 999 & wait"
_RESTRICTED_POD = {
    "securityContext": {
        "runAsNonRoot": True,
        "runAsUser": 1000,
        "seccompProfile": {"type": "RuntimeDefault"},
    },
    "volumes": [{"name": "work", "emptyDir": {}}],
}
_RESTRICTED_CONTAINER = {
    "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    "volumeMounts": [{"name": "work", "mountPath": "/work"}],
    "workingDir": "/work",
}


class Yard:
    def __init__(self, web, team, is_local):
        self.web, self.team, self.is_local = web, team, is_local
        self.shell = self.shell_of(team.submitter)

    def shell_of(self, api):
        return Client(self.web.url, api.token).shell

    def environment(self, by=None):
        return {"BATCHYARD_URL": self.web.url, "BATCHYARD_TOKEN": (by or self.team.submitter).token}

    def start(self, script=IDLE, by=None, **fields):
        if not self.is_local:
            fields |= _RESTRICTED_CONTAINER | {"pod": _RESTRICTED_POD}
        api = by or self.team.submitter
        job_id = api.submit(job(script=script, queue="team", **fields))
        eventually(lambda: api.job(job_id)["pods"], lambda pods: pods["running"] == pods["total"])
        return job_id

    def sh(self, script, **choice):
        code, stdout, stderr = self.shell.exec("job", ["sh", "-c", script], **choice)
        assert code == 0, stderr
        return stdout.decode()

    def cli(self, line, stdin=None, by=None):
        """The result, or the message of an error."""
        result = CliRunner(env=self.environment(by)).invoke(app, shlex.split(line), stdin)
        if isinstance(result.exception, ApiError):
            return str(result.exception)
        if result.exception and not isinstance(result.exception, SystemExit):
            raise result.exception
        return result


@pytest.fixture
def local(control, web, team, monkeypatch):
    monkeypatch.setattr("batchyard.shell.forwarding.CHECK_SECONDS", 0.1)
    control.on_local_nodes(node("n1"))
    return Yard(web, team, is_local=True)


@pytest.fixture
def restricted(kube, control, web, team, settings):
    settings.HELPER_IMAGE = IMAGE
    name = kube.add_restricted_namespace()
    team.admin.ok("PATCH", "queues/team/", {"spec": {"access": {"namespaces": [name]}}})
    control.on_cluster(kube.config)
    yield Yard(web, team, is_local=False)
    control.stop()


@pytest.fixture(params=["local", pytest.param("restricted", marks=pytest.mark.kubelet)])
def yard(request, transactional_db):
    return request.getfixturevalue(request.param)
