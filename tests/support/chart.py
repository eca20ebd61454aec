"""The Helm chart, and its ServiceAccount in the cluster of tests/bin/with-cluster."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path
from typing import NamedTuple

import yaml

from batchyard.cluster.kubernetes.rbac import OPTIONAL
from batchyard.manifests.crds import crds_yaml
from tests.support.waiting import eventually

DEPLOY = Path(__file__).parents[2] / "deploy"
CHART = DEPLOY / "helm" / "batchyard"
NAMESPACE = "batchyard-system"
JOBS_ROLE = f"{NAMESPACE}:batchyard:jobs"


class Account(NamedTuple):
    token: str
    config: str


def run(*command, stdin=None, check=True):
    done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True, timeout=120)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def template(values, release="batchyard", check=True):
    command = ("helm", "template", release, CHART, "--namespace", NAMESPACE, "--values", "-")
    return run(*command, stdin=json.dumps(values), check=check)


def render(values, release="batchyard", with_uninstall_hook=False):
    """By kind and name."""
    return {
        (each["kind"], each["metadata"]["name"]): each
        for each in filter(None, yaml.safe_load_all(template(values, release).stdout))
        if with_uninstall_hook or each["metadata"].get("annotations", {}).get("helm.sh/hook") != "post-delete"
    }


def apply(objects, *options):
    """As the admin."""
    listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)})
    return run("kubectl", "apply", "--server-side", "--filename", "-", *options, stdin=listing)


def install_crds():
    """Batchyard's own. They last as long as the cluster."""
    _install_crds_in(os.environ["KUBE_URL"])


@cache
def _install_crds_in(cluster):
    definitions = crds_yaml()
    run("kubectl", "apply", "--server-side", "--filename", "-", stdin=definitions)
    run("kubectl", "wait", "--for=condition=Established", "--filename", "-", stdin=definitions)


def namespace():
    """It takes only pods that meet the strictest Pod Security Standard."""
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}}


def install_account(release, **rbac):
    """Only the ServiceAccount and its rights. They last as long as the cluster."""
    objects = render({"rbac": rbac}, release)
    apply([namespace(), *(each for (kind, _), each in objects.items() if kind == "Namespace")])
    kinds = ("Role", "Account", "AdmissionPolicy")
    apply(each for (kind, _), each in objects.items() if any(word in kind for word in kinds))
    [name] = (name for kind, name in objects if kind == "ServiceAccount")
    account = log_in(name)
    await_right(account.config, "list", "nodes")
    await_right(account.config, "create", "pods")
    return account


def log_in(name):
    token = run("kubectl", "create", "token", name, "--namespace", NAMESPACE, "--duration=48h").stdout.strip()
    return Account(token, str(write_kubeconfig(Path(os.environ["CLUSTER_DIR"], f"{name}.json"), token=token)))


def write_kubeconfig(file, server=None, **user):
    cluster = {"server": server or os.environ["KUBE_URL"], "certificate-authority": os.environ["KUBE_CA"]}
    config = {
        "current-context": "it",
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": user}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
    }
    file.write_text(json.dumps(config))
    return file


def await_right(config, *question):
    """The authorizer learns of a binding a moment after it is stored."""
    ask = ("kubectl", "--kubeconfig", config, "auth", "can-i", *question)
    eventually(lambda: run(*ask, check=False), lambda done: done.returncode == 0)


def service_account():
    """With the rights for every optional feature."""
    return _service_account_in(os.environ["KUBE_URL"])


@cache
def _service_account_in(cluster):
    return install_account("batchyard", **dict.fromkeys(OPTIONAL, True))
