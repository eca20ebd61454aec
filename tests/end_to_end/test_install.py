"""The ways in which the README says Batchyard can be had. Each installs what is committed."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.manifests import job
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]


def shows_the_example_gang(server, *command):
    server.start(command=command, seconds=600)
    eventually(lambda: "[worker-3] done" in server.output, seconds=60)
    return "job hello-gang is Completed" in server.output


def run(*command):
    subprocess.run(list(map(str, command)), check=True)


def test_the_demo_runs_its_example_jobs(server):
    assert shows_the_example_gang(server, sys.executable, "-m", "batchyard", "up", "--demo", "--port", "0")


@pytest.mark.install
def test_make_run_in_a_fresh_clone(server, tmp_path):
    run("git", "clone", "--quiet", ROOT, tmp_path / "clone")
    assert shows_the_example_gang(server, "make", "-C", "clone", "run", "ARGS=--port 0")


@pytest.mark.install
def test_an_install_outside_the_checkout_from_a_wheel_and_from_git(server, tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    pip = sys.executable, "-m", "pip", "--quiet", "--python", tmp_path / "venv/bin/python"
    [wheel] = tmp_path.glob("*.whl")
    for package in (wheel, f"git+file://{ROOT}"):
        run(*pip, "install", "--no-compile", package)
        assert shows_the_example_gang(server, tmp_path / "venv/bin/batchyard", "up", "--demo", "--port", "0")
        server.stop()
        shutil.rmtree(server.state)
        run(*pip, "uninstall", "--yes", "batchyard")


@pytest.mark.install
def test_the_client_installs_alone_and_says_how_to_get_the_server(web, api, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    pip = sys.executable, "-m", "pip", "--quiet", "--python", tmp_path / "venv/bin/python"
    run(*pip, "install", "--no-compile", ROOT / "client")
    assert not list(tmp_path.glob("venv/lib/*/site-packages/django"))
    api.submit(job("seen"))

    def batchyard(*arguments):
        variables = {"BATCHYARD_URL": web.url, "BATCHYARD_TOKEN": api.token}
        command = [tmp_path / "venv/bin/batchyard", *arguments]
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    assert "seen" in batchyard("get", "jobs").stdout
    assert "only the client is installed" in batchyard("up").stderr
