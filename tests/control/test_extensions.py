"""Plugins and admission hooks, loaded as a site would load them."""

import sys
import tomllib
from pathlib import Path

import pytest

from batchyard.config.file import load_configuration
from batchyard.core.errors import Invalid
from batchyard.jobs.models import Job
from batchyard_scheduler.framework.plugin import Plugin, Wait
from tests.support.manifests import job, node
from tests.support.waiting import eventually

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"


class Recorder(Plugin):
    calls, is_permitted = [], True

    def permit(self, session, job, placements):
        return None if Recorder.is_permitted else Wait(600, "awaiting approval")

    def unreserve(self, job):
        self.calls.append(f"unreserve {job.name}")

    async def pre_bind(self, binding):
        if "bad" in binding.pod["metadata"]["name"]:
            raise RuntimeError("no volume")
        binding.pod["spec"]["containers"][0].setdefault("env", []).append(
            {"name": "NODE", "value": binding.node}
        )

    async def bind(self, binding):
        self.calls.append("bind")
        return False

    async def post_bind(self, binding):
        self.calls.append(f"post_bind with {binding.pod['spec']['containers'][0]['env'][-1]['name']}")
        raise RuntimeError("only logged")


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    """The metadata that pip would write for the example, and for the class above."""
    groups = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]
    groups["batchyard.plugins"] |= {"recorder": "these_tests:Recorder", "alien": "builtins:dict"}
    (info := tmp_path / "site" / "example-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: example\nVersion: 1\n")
    lines = [
        line for name, group in groups.items() for line in (f"[{name}]", *map(" = ".join, group.items()))
    ]
    (info / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.setitem(sys.modules, "these_tests", sys.modules[__name__])
    monkeypatch.setattr(Recorder, "calls", [])


def licensed(name):
    manifest = job(name, "sleep 999")
    manifest["metadata"]["labels"] = {"example.com/licence": "solver"}
    return manifest


def test_the_worked_example(control, api):
    control.settings.CONFIG_FILE = str(EXAMPLE / "config.yaml")
    control.on_local_nodes(node("n1"))
    first, second, free = api.apply(licensed("first"), licensed("second"), job("free"))
    assert api.waits(second, "NoLicence") == "1 of 1 seats of solver are taken"
    assert api.reaches(free, "Completed")["manifest"]["spec"]["activeDeadlineSeconds"] == 3600
    api.cancel(first)
    api.reaches(second, "Running")
    status, detail = api.send("POST", "jobs/", job(spec={"activeDeadlineSeconds": 10**6})).refusal
    assert (
        status,
        detail.endswith("time-limit refuses it: spec.activeDeadlineSeconds may be at most 86400"),
    ) == (400, True)


def test_the_binding_points_run_for_each_pod_and_a_failure_takes_the_gang_back(control, api):
    control.configure(plugins=["recorder"])
    control.on_local_nodes(node("n1"))
    good = api.submit(job("good", "echo $NODE", replicas=2))
    api.reaches(good, "Completed")
    assert api.logs(good) == "[worker-0] n1\n[worker-1] n1\n"
    assert sorted(Recorder.calls) == ["bind"] * 2 + ["post_bind with NODE"] * 2
    assert "no volume" in api.waits(api.submit(job("bad")), "ClusterRefused")
    eventually(lambda: "unreserve bad" in Recorder.calls)


def test_a_wait_for_a_permit_keeps_its_place_and_its_deadline_through_a_restart(control, api, monkeypatch):
    monkeypatch.setattr(Recorder, "is_permitted", False)
    control.configure(plugins=["recorder"])
    control.on_local_nodes(node("n1", gpu=1))
    first = api.submit(job("first", gpu=1))
    api.waits(first, "AwaitingPermit")
    until = Job.objects.get().permit_until
    control.restart()
    api.waits(api.submit(job("second", gpu=1)), "NoNodeFits")
    assert Job.objects.get(id=first).permit_until == until
    monkeypatch.setattr(Recorder, "is_permitted", True)
    api.reaches(first, "Completed")


def configuration(tmp_path, text):
    (tmp_path / "config.yaml").write_text(text)
    return load_configuration(str(tmp_path / "config.yaml")).scheduler


def test_settings_are_read(tmp_path):
    text = "actions: [allocate, preempt]\ndisabledPlugins: [binpack]\n"
    text += "reserveAfter: 1m30s\nusageHalfLife: 7d\nusageWeight: 0.5"
    config = configuration(tmp_path, text)
    assert (config.actions, config.disabled_plugins) == (("allocate", "preempt"), ("binpack",))
    assert (config.reserve_after_seconds, config.usage_half_life_seconds, config.usage_weight) == (
        90,
        604800,
        0.5,
    )


def test_an_empty_file_is_the_default(tmp_path):
    assert configuration(tmp_path, "# nothing\n") == load_configuration(None).scheduler


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("action: []", "action: is not a known field; did you mean actions?"),
        ("actions: [allocate, steal]", "actions[1]: must be one of allocate,"),
        ("actions: [preempt]", "actions: must start with allocate"),
        ("disabledPlugins: [gang]", "disabledPlugins[0]: must be one of drf,"),
        ("reserveAfter: -1", "reserveAfter: must be a length of time"),
        ("plugins: [licenses]", "no installed package has an entry point licenses in batchyard.plugins"),
        ("plugins: [licences]", "licences cannot be loaded: Licences.__init__() missing 1 required"),
        ("plugins: [{name: licences, options: {seats: {a: b}}}]", "seats must be whole numbers"),
        ("plugins: [alien]", "alien is not a subclass of"),
        ("plugins: [recorder, recorder]", "duplicate plugin name"),
    ],
)
def test_a_bad_configuration_is_refused_with_its_line(tmp_path, text, cause):
    with pytest.raises(Invalid, match=r"config\.yaml:1: ") as refusal:
        configuration(tmp_path, text)
    assert cause in str(refusal.value)
