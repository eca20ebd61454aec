"""The models describe exactly what admission returns and what is stored, and OpenAPI shows them."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from pydantic import ValidationError

from batchyard.jobs.spec import AdoptedJobManifest, JobSpec
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import admit, admit_all
from batchyard.manifests.reader import read_manifests
from batchyard.manifests.registry import MANIFEST_KINDS
from batchyard.manifests.schema import adapter_for, model_of, openapi_schema
from tests.support.manifests import (
    cronjob,
    flow,
    group,
    job,
    priority_class,
    queue,
    queue_role,
    step,
    task,
    template,
)

ROOT = Path(__file__).parents[2]
KINDS = [name for name, kind in MANIFEST_KINDS.items() if kind.model]

GROUPS = {f"{each}DuringSchedulingIgnoredDuringExecution": ["a"] for each in ("required", "preferred")}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
METADATA = {"generateName": "run-", "labels": {"a": "b"}, "annotations": {"c": "d"}}
FULL_TASK = {
    "topology": {"required": "rack", "preferred": "node"},
    "topologyPolicy": "restricted",
    "failAfterRestarts": 2,
    "maxRetry": 1,
    "dependsOn": {"name": ["first"]},
    "policies": [{"exitCode": 3, "action": "RestartPod", "maxRetry": 1}],
}
FULL_JOB = {
    "schedulerName": "volcano",
    "priorityClassName": "high",
    "activeDeadlineSeconds": 60,
    "ttlSecondsAfterFinished": 0,
    "minSuccess": 1,
    "configMaps": [{"name": "settings", "data": {"a": "b"}, "binaryData": {"c": "AA=="}}],
    "networkTopology": {"highestTierAllowed": 2},
    "plugins": {"ssh": []},
    "policies": [{"event": "PodPending", "action": "AbortJob", "timeout": "1500ms"}],
    "volumes": [{"mountPath": "/a", "volumeClaimName": "a"}, {"mountPath": "/b", "volumeClaim": CLAIM}],
}
FULL_QUEUE = {
    "parent": "top",
    "capability": {"cpu": 4},
    "weight": {"cpu": 2},
    "nodeSelector": {"pool": "a"},
    "affinity": {"nodeGroupAffinity": GROUPS, "nodeGroupAntiAffinity": GROUPS},
    "access": {
        "openToAll": True,
        "maxPriority": 5,
        "maxGracePeriod": "1m",
        "allow": ["hostPath"],
        **{key: ["*"] for key in ("namespaces", "serviceAccounts", "secrets")},
    },
    **{f"max{state}Jobs{per}": 1 for state in ("Running", "Waiting") for per in ("", "PerUser")},
    **dict.fromkeys(("minRuntime", "preemptMinRuntime", "reclaimMinRuntime"), "10m"),
}
PARAMETER = {"name": "size", "default": 1, "choices": [1, 2], "description": "How large."}
FULL_FLOW = flow(
    step("a", timeout="1m", forEach=[1, 2], parallelism=1),
    step("b", "a", template="stage", parameters={"size": 2}, patch={"jobSpec": {"maxRetry": 1}}),
    abort_after=1,
    queue="lab",
    parameters=[PARAMETER],
)
WRITTEN = {
    "plain job": job(),
    "job with every field": job(tasks=[task(name="first"), task(fields=FULL_TASK)], spec=FULL_JOB)
    | {"metadata": METADATA},
    "plain queue": queue("lab"),
    "queue with every field": queue("lab", **FULL_QUEUE),
    "priority class": priority_class("high", 10),
    "group": group("Lab staff", "alice"),
    "queue role": queue_role("staff", "lab", "viewer", ["alice"], ["Lab staff"]),
    "template": template(parameters=[PARAMETER]),
    "flow with every field": FULL_FLOW,
    "cronjob of jobs": cronjob("@daily", startingDeadlineSeconds=5),
    "cronjob of flows": cronjob("@daily", flowTemplate={"metadata": METADATA, "spec": FULL_FLOW["spec"]}),
}


def validate(value, model=None):
    adapter_for(model or model_of(value["kind"])).validate_python(value, strict=True)


@pytest.mark.parametrize("written", WRITTEN.values(), ids=list(WRITTEN))
def test_what_admission_returns_matches_the_model_of_its_kind(written):
    validate(admit(Field(written)).manifest)


@pytest.mark.parametrize("file", sorted(ROOT.glob("examples/*.yaml")), ids=lambda file: file.name)
def test_the_examples_match_their_models(file):
    for each in admit_all(read_manifests(file.read_bytes())):
        if each.kind in KINDS:
            validate(each.manifest)


@pytest.mark.parametrize("dump", ["0.1.0/sqlite.sql", "0.1.0-state/sqlite/dump.sql"])
def test_what_the_first_release_stored_matches_the_models(dump):
    manifests = [
        "SELECT manifest FROM queues_queue",
        "SELECT manifest FROM queues_priorityclass",
        "SELECT manifest FROM batchyard_jobflow_jobtemplate",
        "SELECT manifest FROM batchyard_jobflow_schedule",
        "SELECT content FROM batchyard_jobflow_paper WHERE key = 'manifest' OR key LIKE 'template/%'",
    ]
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript((ROOT / "tests/upgrade" / dump).read_text("utf-8"))
        stored = database.execute(" UNION ALL ".join(manifests)).fetchall()
        specs = database.execute("SELECT spec FROM jobs_job").fetchall()
    assert stored and specs
    for [manifest] in stored:
        validate(json.loads(manifest))
    for [spec] in specs:
        validate(json.loads(spec), JobSpec)


def test_a_key_that_the_model_lacks_does_not_validate():
    manifest = admit(Field(job())).manifest
    manifest["spec"]["tasks"][0]["colour"] = "red"
    with pytest.raises(ValidationError, match=r"spec\.tasks\.0\.colour"):
        validate(manifest)


@pytest.mark.parametrize("model", [*map(model_of, KINDS), AdoptedJobManifest])
def test_every_model_and_field_has_a_description(model):
    for name, schema in openapi_schema(model)[1].items():
        assert schema.get("description"), name
        assert [key for key, each in schema["properties"].items() if not each.get("description")] == [], name


def test_openapi_describes_the_manifests_in_responses_by_their_models(api):
    schemas = api.get("schema/")["components"]["schemas"]
    for response, field, model in [
        ("Job", "manifest", "JobManifest"),
        ("Job", "manifest", "AdoptedJobManifest"),
        ("Queue", "spec", "QueueSpec"),
        ("Template", "manifest", "JobTemplateManifest"),
        ("Template", "parameters", "Parameter"),
        ("Group", "manifest", "GroupManifest"),
        ("QueueRole", "manifest", "QueueRoleManifest"),
        ("Flow", "manifest", "FlowManifest"),
        ("Schedule", "manifest", "CronJobManifest"),
    ]:
        assert f'"#/components/schemas/{model}"' in json.dumps(schemas[response]["properties"][field])
        assert schemas[model]["properties"]
    assert schemas["TaskSpec"]["properties"]["replicas"]["type"] == "integer"


def test_neither_the_command_line_nor_the_models_import_pydantic():
    modules = ["batchyard.cli.main", *(MANIFEST_KINDS[kind].model.partition(":")[0] for kind in KINDS)]
    script = f"import sys, {', '.join(modules)}; sys.exit('pydantic' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
