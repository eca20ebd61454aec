"""The README's example, by a user who has only the submitter role, a browser and the commands."""

import re
import subprocess

import pytest
import requests

from tests.support.folders import write
from tests.support.kube import NODES
from tests.support.manifests import GPU, IMAGE, node, queue
from tests.support.server import BATCHYARD, clean_environment
from tests.support.waiting import eventually

MODEL = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
PASSWORD = "a long enough password"
OPTIONS = [
    "--name",
    "train",
    "--code",
    ".",
    "--gpus",
    "1",
    "--replicas",
    "2",
    "--framework",
    "pytorch",
    "--gpu-model",
    "A100,H100",
    "--secret",
    "wandb",
    "--artifact",
    "out",
    "--time-limit",
    "4h",
    "-f",
]
TRAIN = """
import os, pathlib, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(total := torch.tensor([dist.get_rank() + 1]))
pathlib.Path("out").mkdir()
pathlib.Path("out/result").write_text(f"{total.item()} {os.environ['WANDB_API_KEY']}")
dist.destroy_process_group()
"""


class Researcher:
    def __init__(self, api, name, role, home):
        api.ok("POST", "users/", {"username": name, "password": PASSWORD}, 201)
        api.ok("POST", "memberships/", {"queue": "lab", "user": name, "role": role}, 201)
        self.folder = write(home / name, {"train.py": TRAIN})
        variables = {key: each for key, each in clean_environment().items() if "KUBE" not in key}
        self._where = {"cwd": self.folder, "env": variables | {"BATCHYARD_STATE": f"{home}/{name}-state"}}
        self._log_in(api.url, name)

    def run(self, *arguments, stdin=""):
        command = [*BATCHYARD, *map(str, arguments)]
        return subprocess.run(
            command, input=stdin, capture_output=True, text=True, timeout=240, **self._where
        )

    def _log_in(self, url, name):
        command = [*BATCHYARD, "login", url, "--queue", "lab"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **self._where) as login:
            address = next(line.strip() for line in login.stdout if "http" in line)
            browser = requests.Session()

            def send(page, **fields):
                fields["csrfmiddlewaretoken"] = re.search(r'csrfmiddlewaretoken" value="(\w+)', page.text)[1]
                return browser.post(page.url, fields, timeout=60)

            approval = send(browser.get(address, timeout=60), username=name, password=PASSWORD)
            send(approval, code=address.rpartition("=")[2], decision="approve")
            assert login.wait(60) == 0


def a_day(api, home, image, *command):
    alice, bob = Researcher(api, "alice", "submitter", home), Researcher(api, "bob", "viewer", home)
    assert alice.run("secret", "set", "wandb", "WANDB_API_KEY", stdin="key\n").returncode == 0
    trained = alice.run("run", "--image", image, *OPTIONS, "--", *command)
    assert trained.returncode == 0, trained.stdout + trained.stderr
    assert alice.run("download", "train").returncode == 0
    assert [each.read_text() for each in alice.folder.glob("train/worker-*/out/result")] == ["3 key"] * 2

    alice.run("run", "--image", image, "--name", "idle", "--", "sh", "-c", "trap exit TERM; sleep 999 & wait")
    assert alice.run("exec", "idle", "--wait", "--", "sh", "-c", "exit 7").returncode == 7
    assert "only they or an admin" in bob.run("exec", "idle", "--", "true").stderr
    assert "no such code" in bob.run("download", "train", "--code").stderr
    api.ok("DELETE", f"memberships/{api.get('memberships/?user=bob')['results'][0]['id']}/", status=204)
    assert "there is no job train" in bob.run("download", "train").stderr
    assert (
        "bob has no secret wandb"
        in bob.run("run", "-q", "default", "--image", image, "--secret", "wandb").stderr
    )


@pytest.mark.torch
def test_with_torchrun_on_the_local_back_end(server, tmp_path, pytestconfig):
    api = server.start("--nodes", server.file("nodes.yaml", node("n1", gpu=2, labels=MODEL)))
    api.apply(queue("lab", access={"allow": ["localProcesses"]}))
    api.allow(allow=["localProcesses"])
    a_day(api, tmp_path, "pytorch/pytorch", pytestconfig.getoption("--torchrun"), "train.py")


@pytest.mark.kubelet
def test_with_busybox_in_restricted_containers(kube, server, tmp_path):
    kube.call("PATCH", f"{NODES}/node-0", {"metadata": {"labels": MODEL}})
    kube.call("PATCH", f"{NODES}/node-0/status", {"status": {"capacity": {GPU: "4"}}})
    eventually(lambda: kube.call("GET", f"{NODES}/node-0")["status"]["allocatable"].get(GPU) == "4")
    namespace = kube.add_restricted_namespace()
    api = server.start("--kubeconfig", kube.config, BATCHYARD_HELPER_IMAGE=IMAGE)
    api.apply(queue("lab", access={"namespaces": [namespace]}))
    script = 'test -f train.py && mkdir out && printf "$((WORLD_SIZE + 1)) $WANDB_API_KEY" > out/result'
    a_day(api, tmp_path, IMAGE, "sh", "-c", script)
    eventually(lambda: not kube.ours(f"/api/v1/namespaces/{namespace}/secrets"))
