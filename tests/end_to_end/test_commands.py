import json

import yaml

from tests.support.manifests import job, node, priority_class, queue


def test_running_and_managing_jobs_from_the_command_line(server):
    api = server.start("--nodes", server.file("nodes.yaml", node("n1", gpu=1)))
    script = 'echo "$(echo GPU) $CUDA_VISIBLE_DEVICES $A"; test "$$" -gt 0 && exit 3'
    ran = server.run(
        "run",
        "--gpus",
        1,
        "--image",
        "x",
        "--name",
        "once",
        "-e",
        "A=$$ b=c",
        "--retries",
        1,
        "-f",
        "--",
        "sh",
        "-c",
        script,
    )
    assert (ran.returncode, ran.stdout) == (1, "GPU 0 $$ b=c\n" * 2)
    described = server.run("describe", "once").stdout
    assert "1 retries" in described
    assert "container main exited with code 3; no retry is left of 1" in described
    assert yaml.safe_load(server.run("get", "jobs", "-o", "yaml").stdout)[0]["status"]["exitCode"] == 3

    (server.folder / "all").mkdir()
    server.file(
        "all/jobs.yaml", *(job(name, "sleep 999", queue="team", replicas=2, minimum=1) for name in "ab")
    )
    (server.folder / "all/more.json").write_text(
        json.dumps([queue("team"), priority_class("high", 1)]), "utf-16"
    )
    server.file("all/typo.yml", queue("x", wieght=1))
    assert "all/typo.yml:1: spec.wieght" in server.run("apply", "-f", "all").stderr
    (server.folder / "all/typo.yml").write_text("")
    assert len(server.run("apply", "-f", "all").stdout.splitlines()) == 4
    assert (
        server.run("scale", "a", "--replicas", 3).returncode
        == server.run("priority", "a", "--class", "high").returncode
        == 0
    )
    assert len(server.run("suspend", "--queue", "team").stdout.splitlines()) == 2
    assert server.run("wait", "b").stdout.endswith("job b is Aborted: suspended by admin\n")
    assert server.run("resume", "b").returncode == server.run("clone", "b").returncode == 0
    api.reaches(api.get("jobs/?name=b-2")["results"][0]["id"], "Running")
    assert server.run("cancel").returncode == 2
    words = {"_BATCHYARD_COMPLETE": "complete_bash", "COMP_WORDS": "batchyard logs b", "COMP_CWORD": "2"}
    assert server.run(**words).stdout.split() == ["b", "b-2"]
