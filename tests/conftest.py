import gc
import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from subprocess import PIPE

import pytest

from batchyard.core.garbage_collection import collect_rarely

pytest_plugins = [
    f"tests.support.{name}"
    for name in "api browser cli control flows kube objects server teams volcano web yard".split()  # noqa: SIM905
]
DATABASE_FIXTURES = {"db", "transactional_db", "server"}
collect_ignore = ["deploy/test_image.py"]  # `make test-image` names it, once it has built the image


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test whose service is missing")
    parser.addoption("--openb", metavar="FOLDER", help="Alibaba's cluster-trace-gpu-v2023")
    parser.addoption("--foreign", metavar="FOLDER", help="example manifests in volcano/ and kai/")
    parser.addoption("--browser", action="store_true", help="also drive the pages in Chromium")
    parser.addoption("--install", action="store_true", help="also install the package afresh")
    parser.addoption("--torchrun", metavar="PROGRAM", help="PyTorch's launcher, from any environment")


@pytest.fixture(autouse=True)
def trusted_submitters(monkeypatch):
    """Tests run on the local back end, whatever they are about, so they lift its rule on who may submit."""
    monkeypatch.setattr("batchyard.jobs.access.runs_as_the_server", lambda: False)


def missing_parts(config):
    has_kubelet = "IN_CLUSTER_NAMESPACES" in os.environ
    needs = {
        "apiserver": ("KUBE_URL" in os.environ and not has_kubelet, "an API server: tests/bin/with-cluster"),
        "kubelet": (has_kubelet, "real containers: tests/bin/with-cluster --kubelet"),
        "postgres": ("BATCHYARD_DATABASE_URL" in os.environ, "PostgreSQL and Redis: tests/bin/with-services"),
        "openb": (config.getoption("--openb"), "Alibaba's trace: --openb FOLDER"),
        "foreign": (config.getoption("--foreign"), "Volcano's and KAI's examples: --foreign FOLDER"),
        "browser": (
            config.getoption("--browser") and (shutil.which("chromium") or shutil.which("chromium-browser")),
            "Chromium on the PATH, and --browser",
        ),
        "prometheus": (
            shutil.which("prometheus") and shutil.which("prometheus-node-exporter"),
            "prometheus and prometheus-node-exporter on the PATH",
        ),
        "install": (config.getoption("--install"), "a package index: --install"),
        "torch": (config.getoption("--torchrun"), "PyTorch: --torchrun PROGRAM"),
    }
    return {marker: what for marker, (present, what) in needs.items() if not present}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # A kubelet that has once seen a device plugin gives out no GPUs without one.
    items.sort(key=lambda item: item.path.name == "test_kubelet_devices.py")
    for item in items:
        if item.get_closest_marker("kubelet"):
            item.add_marker(pytest.mark.xdist_group("the one node"))
        if "site" in item.fixturenames:
            item.add_marker(pytest.mark.browser)
            item.add_marker(pytest.mark.xdist_group(item.path.stem))  # the module's tests share a server
        if item.get_closest_marker("django_db") or not DATABASE_FIXTURES.isdisjoint(item.fixturenames):
            item.add_marker(pytest.mark.database)
        if item.path.parent.name == "local" or (
            "server" in item.fixturenames and item.path.parent.name != "service"
        ):
            item.add_marker(pytest.mark.laptop)


def pytest_collection_finish():
    """The collector would otherwise keep walking every module and test, in each worker."""
    gc.freeze()
    collect_rarely()


def pytest_runtest_setup(item):
    for marker, what in missing_parts(item.config).items():
        if item.get_closest_marker(marker):
            (pytest.fail if item.config.getoption("--no-skips") else pytest.skip)(f"needs {what}")
    if item.get_closest_marker("apiserver") and os.environ.get("PYTEST_XDIST_WORKER", "gw0") != "gw0":
        use_own_cluster(item.config)


@cache
def use_own_cluster(config):
    """Tests on an API server cannot share it, so each worker but the first starts another."""
    script = Path(__file__).with_name("bin") / "with-cluster"
    tell = "import json, os, sys; print(json.dumps(dict(os.environ)), flush=True); sys.stdin.read()"
    cluster = subprocess.Popen([script, sys.executable, "-c", tell], stdin=PIPE, stdout=PIPE)
    config.add_cleanup(cluster.communicate)
    variables = json.loads(cluster.stdout.readline())
    os.environ.update(
        {key: each for key, each in variables.items() if key.startswith(("KUBE", "CLUSTER_DIR"))}
    )
