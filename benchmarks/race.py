"""Submit-to-placed race on a real API server: 1,000 nodes, 500 gangs of 10 pods.

    with-cluster python race.py floor | kube | volcano | batchyard [--jobs N] [--throttled] [--distinct]

floor      one write per pod, nodeName preset, no scheduler: the API server's own limit.
kube       batch/v1 Jobs through kube-controller-manager and kube-scheduler (no gang semantics).
volcano    Volcano Jobs, for whoever has it: VOLCANO_BIN holds vc-scheduler, vc-controller and
           scheduler.conf, and VOLCANO_CRDS is its folder of CRDs.
batchyard  `batchyard up` from PATH, fed one job a request through REST.

The clock runs from the first submission until a watch has seen every pod with a node. Peers run
with their client rate limits lifted unless --throttled. With --distinct, no two jobs have the same
pod template or size. Needs aiohttp, orjson and psutil.
"""

import argparse
import asyncio
import os
import socket
import ssl
import statistics
import subprocess
import time
from collections import Counter
from pathlib import Path

import aiohttp
import orjson
import psutil

PODS = "/api/v1/namespaces/default/pods"
STATE = Path(os.environ["CLUSTER_DIR"], "batchyard")
GANG = 10
ASK = {"cpu": "1", "memory": "1Gi", "nvidia.com/gpu": "1"}
POD = {
    "restartPolicy": "Never",
    "containers": [{"name": "c", "image": "busybox", "resources": {"requests": ASK, "limits": ASK}}],
}


def node(i):
    size = {"cpu": "64", "memory": "512Gi", "nvidia.com/gpu": "8", "pods": "110"}
    return "/api/v1/nodes", {
        "metadata": {"name": f"n{i}", "labels": {"kubernetes.io/hostname": f"n{i}"}},
        "status": {
            "capacity": size,
            "allocatable": size,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def distinct_pod(j):
    ask = ASK | {"memory": f"{1024 + j}Mi"}
    container = {"args": [f"--run={j}"], "resources": {"requests": ask, "limits": ask}}
    return POD | {"containers": [POD["containers"][0] | container]}


def submissions(peer, j, distinct):
    meta, pod = {"name": f"j{j}"}, distinct_pod(j) if distinct else POD
    if peer == "floor":
        return [
            (
                PODS,
                {"metadata": {"name": f"j{j}-{p}"}, "spec": {**pod, "nodeName": f"n{(j * GANG + p) % 1000}"}},
            )
            for p in range(GANG)
        ]
    if peer == "kube":
        spec = {"parallelism": GANG, "completions": GANG, "template": {"spec": pod}}
        return [("/apis/batch/v1/namespaces/default/jobs", {"metadata": meta, "spec": spec})]
    task = {"name": "w", "replicas": GANG, "minAvailable": GANG, "template": {"spec": pod}}
    spec = {"queue": "default", "minAvailable": GANG, "maxRetry": 3, "tasks": [task]}
    if peer == "batchyard":
        return [
            (
                "/api/v1/jobs/",
                {"apiVersion": "batchyard.io/v1", "kind": "Job", "metadata": meta, "spec": spec},
            )
        ]
    spec["schedulerName"] = "volcano"
    body = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "metadata": meta, "spec": spec}
    return [("/apis/batch.volcano.sh/v1alpha1/namespaces/default/jobs", body)]


def commands(peer, throttled):
    config = ["--kubeconfig", os.environ["KUBECONFIG"], "--leader-elect=false"]
    fast = [] if throttled else ["--kube-api-qps", "5000", "--kube-api-burst", "5000"]
    if peer == "kube":
        workers = [] if throttled else ["--concurrent-job-syncs", "30"]
        return [
            ["kube-controller-manager", *config, *fast, *workers, "--secure-port=0", "--controllers=job"],
            ["kube-scheduler", *config, *fast, "--secure-port=0"],
        ]
    if peer == "volcano":
        home = os.environ["VOLCANO_BIN"]
        subprocess.run(
            ["kubectl", "create", "-f", os.environ["VOLCANO_CRDS"]], check=True, capture_output=True
        )
        time.sleep(3)
        workers = [] if throttled else ["--worker-threads", "30"]
        return [
            [f"{home}/vc-controller", *config, *fast, *workers],
            [f"{home}/vc-scheduler", *config, *fast, "--scheduler-conf", f"{home}/scheduler.conf"],
        ]
    if peer == "batchyard":
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = str(probe.getsockname()[1])
        return [["batchyard", "up", "--state", str(STATE), "--port", port, *config[:2]]]
    return []


async def batchyard_client():
    for _ in range(600):
        if (STATE / "client.json").exists():
            break
        await asyncio.sleep(0.1)
    client = orjson.loads((STATE / "client.json").read_bytes())
    headers = {"Authorization": f"Bearer {client['token']}", "Content-Type": "application/json"}
    return aiohttp.ClientSession(client["url"], headers=headers)


async def post_all(http, items):
    pending = iter(items)

    async def worker():
        for path, body in pending:
            async with http.post(path, data=orjson.dumps(body)) as reply:
                text = await reply.read()
                assert reply.status == 201, text

    await asyncio.gather(*(worker() for _ in range(32)))


async def watch_placed(http, placed):
    query = {"fieldSelector": "spec.nodeName!="}
    while True:  # the server drops a watcher that falls behind: list again
        async with http.get(PODS, params=query) as reply:
            listed = orjson.loads(await reply.read())
        placed.update(pod["metadata"]["name"] for pod in listed["items"])
        since = {"watch": "1", "resourceVersion": listed["metadata"]["resourceVersion"]}
        async with http.get(PODS, params=query | since) as reply:
            async for line in reply.content:
                event = orjson.loads(line)
                if event["type"] != "ERROR":
                    placed.add(event["object"]["metadata"]["name"])


async def api_writes(http):
    async with http.get("/metrics") as reply:
        rows = (await reply.text()).splitlines()
    writes = ('verb="POST"', 'verb="PUT"', 'verb="PATCH"')
    counted = (r for r in rows if r.startswith("apiserver_request_total") and any(w in r for w in writes))
    return sum(float(r.split()[-1]) for r in counted)


def cpu_seconds():
    """By program, for the whole machine."""
    used = Counter()
    for each in psutil.process_iter(["name", "cmdline", "cpu_times"]):
        parts = {"scheduler", "web", "worker"}.intersection(each.info["cmdline"] or ())
        used[min(parts, default=each.info["name"].removeprefix("yard-"))] += sum(each.info["cpu_times"][:2])
    return used


async def main(args):
    http = aiohttp.ClientSession(
        os.environ["KUBE_URL"],
        headers={"Authorization": f"Bearer {os.environ['KUBE_TOKEN']}", "Content-Type": "application/json"},
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=os.environ["KUBE_CA"])),
        timeout=aiohttp.ClientTimeout(total=None),
    )
    await post_all(http, map(node, range(1000)))
    log = os.open(f"{os.environ['CLUSTER_DIR']}/peer.log", os.O_WRONLY | os.O_CREAT)
    started = [subprocess.Popen(c, stdout=log, stderr=log) for c in commands(args.peer, args.throttled)]
    placed = set()
    watcher = asyncio.create_task(watch_placed(http, placed))

    async def timed(jobs):
        begin, target = time.perf_counter(), len(placed) + GANG * len(jobs)
        await post_all(front, (s for j in jobs for s in submissions(args.peer, j, args.distinct)))
        while len(placed) < target:
            assert time.perf_counter() - begin < 400 and not watcher.done(), f"stuck at {len(placed)}"
            await asyncio.sleep(0.005)
        return time.perf_counter() - begin

    front = http
    try:
        if args.peer == "batchyard":
            front = await batchyard_client()
        await asyncio.sleep(8)
        single = []
        for j in range(7):
            single.append(await timed([j]))
            await asyncio.sleep(0.37)
        before, cpu_before = await api_writes(http), cpu_seconds()
        took = await timed(range(7, 7 + args.jobs))
        pods, cpu = args.jobs * GANG, cpu_seconds() - cpu_before
        print(
            f"{args.peer}: one gang {statistics.median(single) * 1000:.0f} ms; {pods} pods in {took:.1f} s"
            f" = {pods / took:.0f} pods/s; {(await api_writes(http) - before) / pods:.2f} writes/pod;"
            f" CPU s: {', '.join(f'{name} {used:.1f}' for name, used in cpu.most_common() if used >= 0.1)}"
        )
    finally:
        watcher.cancel()
        for process in started:
            process.terminate()
            process.wait(30)
        await front.close()
        await http.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("peer", choices=["floor", "kube", "volcano", "batchyard"])
    parser.add_argument("--jobs", type=int, default=500)
    parser.add_argument("--throttled", action="store_true")
    parser.add_argument("--distinct", action="store_true")
    asyncio.run(main(parser.parse_args()))
