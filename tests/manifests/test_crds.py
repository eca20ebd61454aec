"""The API server keeps all that users may write, so that admission alone judges a custom resource."""

import copy
import json
from pathlib import Path

import pytest
import yaml

from batchyard.cluster.kinds import CRDS
from batchyard.core.errors import Invalid
from batchyard.manifests.crds import DEFINITIONS, crd_of, crds_yaml
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import admit
from batchyard.manifests.reader import read_manifests
from tests.manifests.test_models import ROOT, WRITTEN
from tests.support import chart
from tests.support.manifests import flow, job, priority_class, queue, step, task, template

SIZE = "${{ params.size }}"
SIZED = [{"name": "size", "default": 2}]
SHORTHANDS = [
    job(spec={"plugins": {"ssh": None}, "schedulerName": "default-scheduler"}),
    job(spec={"policies": [{"event": "PodFailed", "action": "RestartJob", "timeout": 1.5}]}),
    queue("lab", deserved={"cpu": 0.5}, guarantee={"resource": {"cpu": "250m"}}, state="Closing"),
    template(parameters=SIZED, minAvailable=SIZE, tasks=[task(fields={"replicas": SIZE})]),
    flow(step("a", backoff="1m", when=""), step("b") | {"dependsOn": {"targets": ["a"]}}),
    flow(step("a", template="stage", patch={"jobSpec": {"maxRetry": None}})),
    flow({"name": "a", "job": {"tasks": [task(fields={"replicas": SIZE})]}}, parameters=SIZED),
]
MISSPELT = {
    "sepc": job() | {"sepc": {}},
    "minAvailible": job(spec={"minAvailible": 1}),
    "replica": job(tasks=[task(fields={"replica": 2})]),
    "acess": queue("lab", acess={}),
    "namespace": queue("lab", access={"namespace": ["a"]}),
    "globalDefualt": priority_class("high", 1) | {"globalDefualt": True},
    "dependOn": flow(step("a", dependOn=["b"])),
    "task": template(task=[]),
}


def manifests_in(folder):
    found = (each.value for file in folder.glob("*.yaml") for each in read_manifests(file.read_bytes()))
    return [each for each in found if each["kind"] in DEFINITIONS and each["apiVersion"] == "batchyard.io/v1"]


def as_stored(kube, manifest):
    """Without `fieldValidation`, as Argo and the client libraries send it."""
    definition, manifest = DEFINITIONS[manifest["kind"]], copy.deepcopy(manifest)
    manifest["metadata"].pop("namespace", None)
    scope = "/namespaces/default" if definition.is_namespaced else ""
    return kube.call("POST", f"/apis/batchyard.io/v1{scope}/{definition.plural}?dryRun=All", manifest)


def assert_kept(kube, manifests):
    assert manifests
    for written in manifests:
        stored = as_stored(kube, written)
        name = {"metadata": stored["metadata"]}
        assert admit(Field(stored)).manifest == admit(Field(written | name)).manifest


def undescribed(schema, path):
    for name, each in schema.get("properties", {}).items():
        if not each.get("description"):
            yield f"{path}.{name}"
        yield from undescribed(each.get("items", each), f"{path}.{name}")


def test_the_charts_copy_is_what_the_command_prints():
    hint = "run: batchyard crds > deploy/helm/batchyard/files/crds.yaml"
    assert (chart.CHART / "files" / "crds.yaml").read_text() == crds_yaml(), hint


@pytest.mark.parametrize("kind", DEFINITIONS)
def test_a_definition_explains_its_fields_and_fits_the_annotation_of_kubectl_apply(kind):
    definition = crd_of(kind)
    schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert list(undescribed(schema, "")) == [".apiVersion", ".kind", ".metadata"]
    assert len(json.dumps(definition)) < 256 * 1024


@pytest.mark.apiserver
def test_the_chart_installs_them_unless_told_not_to_and_helm_never_deletes_them():
    installed = [each for (kind, _), each in chart.render({}).items() if kind == "CustomResourceDefinition"]
    assert installed == list(yaml.safe_load_all(crds_yaml()))
    assert {each["metadata"]["annotations"]["helm.sh/resource-policy"] for each in installed} == {"keep"}
    assert "CustomResourceDefinition" not in chart.template({"crds": {"install": False}}).stdout


@pytest.mark.apiserver
def test_whatever_apply_takes_is_stored_whole_and_a_misspelt_field_reaches_admission(kube):
    chart.install_crds()
    for kind, definition in DEFINITIONS.items():
        stored = kube.call("GET", f"{CRDS}/{definition.plural}.batchyard.io")
        assert stored["spec"]["versions"] == crd_of(kind)["spec"]["versions"]
    written = [each for each in WRITTEN.values() if each["kind"] in DEFINITIONS]
    assert_kept(kube, [*written, *SHORTHANDS, *manifests_in(ROOT / "examples")])
    for name, misspelt in MISSPELT.items():
        with pytest.raises(Invalid, match=f"{name}: is not a known field"):
            admit(Field(as_stored(kube, misspelt)))


@pytest.mark.apiserver
@pytest.mark.foreign
def test_the_outside_examples_are_stored_whole(kube, request):
    chart.install_crds()
    assert_kept(kube, manifests_in(Path(request.config.getoption("--foreign"), "own")))
