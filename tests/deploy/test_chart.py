import json
from itertools import product
from pathlib import Path

import pytest
import yaml

from batchyard.cluster.kubernetes.rbac import CORE, OPTIONAL, Permission
from batchyard.jobs.files.code import largest_archive
from tests.support import chart
from tests.support.operators import Operators

pytestmark = pytest.mark.apiserver

EVERYTHING = yaml.safe_load(Path(__file__).with_name("everything.yaml").read_text())
each_set_of_values = pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["default", "everything"])


def pod_templates(objects):
    return [each["spec"]["template"] for (kind, _), each in objects.items() if kind in ("Deployment", "Job")]


def granted_by(role):
    return {
        Permission(*each)
        for rule in role["rules"]
        for each in product(
            rule["verbs"], rule["apiGroups"], rule["resources"], rule.get("resourceNames", [""])
        )
    }


@each_set_of_values
def test_helm_lint_passes(values):
    linted = chart.run("helm", "lint", "--strict", chart.CHART, "--values", "-", stdin=json.dumps(values))
    assert "0 chart(s) failed" in linted.stdout


@each_set_of_values
def test_the_api_server_accepts_it_and_its_pods_are_restricted(kube, values):
    # The longest name that Helm takes.
    objects = chart.render(values, release="x" * 53, with_uninstall_hook=True)
    Operators(kube, None).install(
        *((each["apiVersion"], kind) for (kind, _), each in objects.items() if "coreos" in each["apiVersion"])
    )
    chart.apply([chart.namespace(), *(each for (kind, _), each in objects.items() if kind == "Namespace")])
    applied = chart.apply(objects.values(), "--dry-run=server", "--validate=strict")
    assert applied.stderr == ""
    assert len(pod_templates(objects)) == 5
    for pod in pod_templates(objects):
        pod["metadata"]["name"] = "trial"
        kube.call("POST", f"/api/v1/namespaces/{chart.NAMESPACE}/pods?dryRun=All", pod)


@pytest.mark.parametrize("key", [None, *OPTIONAL])
def test_it_grants_what_the_source_says_that_a_feature_needs_and_no_more(key):
    objects = chart.render({"rbac": {each: each == key for each in OPTIONAL}})
    features = [CORE, OPTIONAL[key]] if key else [CORE]
    own_namespaces = {
        "batchyard-placeholders": {each for feature in features for each in feature.in_placeholder_namespace},
        "batchyard-secrets": {each for feature in features for each in feature.in_secret_namespace},
    }
    assert {
        (kind, each["metadata"].get("namespace")): granted_by(objects["ClusterRole", each["roleRef"]["name"]])
        for (kind, _), each in objects.items()
        if kind.endswith("RoleBinding")
    } == {
        ("ClusterRoleBinding", None): {each for feature in features for each in feature.cluster_wide},
        ("RoleBinding", "default"): {each for feature in features for each in feature.in_job_namespaces},
    } | {("RoleBinding", name): wanted for name, wanted in own_namespaces.items() if wanted}


def test_batchyard_is_not_the_admin_in_the_other_tests(kube, proxy):
    for config in (kube.config, proxy.config):
        assert chart.service_account().token in Path(config).read_text()
    for question in ("create pods -n kube-system", "get secrets -n batchyard-system", "delete nodes"):
        asked = chart.run(
            "kubectl", "--kubeconfig", kube.config, "auth", "can-i", *question.split(), check=False
        )
        assert asked.stdout == "no\n"


def test_values_reach_the_pods():
    objects = chart.render(EVERYTHING)
    [web] = objects["Deployment", "batchyard-web"]["spec"]["template"]["spec"]["containers"]
    variables = {each["name"]: each.get("value") for each in web["env"]}
    assert len(variables) == len(web["env"])
    assert json.loads(variables["BATCHYARD_LOG_STORAGE"]) == EVERYTHING["logs"]["storage"]
    assert json.loads(variables["BATCHYARD_OIDC_GROUP_MAP"]) == {"theirs": "ours"}
    assert variables["BATCHYARD_ALLOWED_HOSTS"].endswith(" other.example.com")
    assert (variables["BATCHYARD_LOG_RETENTION_DAYS"], variables["BATCHYARD_PROXIES"]) == ("90", "2")
    assert (variables["BATCHYARD_AUTOSCALING"], variables["BATCHYARD_MAX_PLACEHOLDERS"]) == ("on", "2000")
    assert ("Namespace", variables["BATCHYARD_PLACEHOLDER_NAMESPACE"]) in objects
    kept = objects["Namespace", variables["BATCHYARD_SECRET_NAMESPACE"]]["metadata"]["annotations"]
    assert kept == {"helm.sh/resource-policy": "keep"}
    assert {
        key.removeprefix("BATCHYARD_EMAIL_"): each for key, each in variables.items() if "EMAIL" in key
    } == {
        "HOST": "smtp.example.com",
        "PORT": "2525",
        "SECURITY": "starttls",
        "FROM": "Yard <yard@example.com>",
    }
    assert ("PersistentVolumeClaim", "batchyard-logs") not in objects
    assert objects["Ingress", "batchyard"]["spec"]["rules"][0]["host"] == "yard.example.com"
    for rule in objects["PrometheusRule", "batchyard"]["spec"]["groups"][0]["rules"]:
        assert f'job="batchyard",namespace="{chart.NAMESPACE}"' in rule["expr"]


def test_the_ingress_passes_the_largest_request_and_a_silent_log(settings):
    ingress = {"enabled": True, "annotations": {"nginx.org/proxy-read-timeout": "1h"}}
    objects = chart.render({"publicUrl": "https://yard.example.com", "ingress": ingress})
    largest = "128m"
    assert max(settings.DATA_UPLOAD_MAX_MEMORY_SIZE, largest_archive()) <= 128 * 2**20
    assert objects["Ingress", "batchyard"]["metadata"]["annotations"] == {
        "nginx.ingress.kubernetes.io/proxy-body-size": largest,
        "nginx.ingress.kubernetes.io/proxy-read-timeout": "86400",
        "nginx.org/client-max-body-size": largest,
        "nginx.org/proxy-read-timeout": "1h",
    }


BAD_VALUES = {
    "replica": {"web": {"replica": 3}},
    "publicUrl": {"publicUrl": "yard.example.com"},
    "ingress.enabled needs publicUrl": {"ingress": {"enabled": True}},
    "it belongs in existingSecret": {"env": {"BATCHYARD_SECRET_KEY": "key"}},
    "must be used for nothing else": {"autoscaling": {"namespace": "default"}},
    "nothing but users' secrets": {"secretNamespace": "default"},
    "needs rbac.volcano=true": {"schedulerNames": ["volcano"]},
}


@pytest.mark.parametrize("words", BAD_VALUES)
def test_bad_values_are_refused_by_name(words):
    refused = chart.template(BAD_VALUES[words], check=False)
    assert refused.returncode and words in refused.stderr


def test_a_release_that_leaves_the_crds_to_another_leaves_their_objects_too():
    def may_serve(values):
        return "jobs/status" in str(
            [each for (kind, _), each in chart.render(values).items() if "Role" in kind]
        )

    assert may_serve({})
    assert not may_serve({"crds": {"install": False}})
    assert may_serve({"crds": {"install": False}, "rbac": {"objects": True}})
