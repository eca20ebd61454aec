"""Our allocator against the real kube-scheduler's, on random slices and claims. Each cluster is a seed."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from tests.support import devices
from tests.support.devices import DRIVER
from tests.support.differential.judges import OurFilters, ask_kube_scheduler
from tests.support.kube import PODS, Kube
from tests.support.manifests import container, node

pytestmark = pytest.mark.apiserver

NIC = "nic.example.com"
NODE_NAMES = [f"n{number}" for number in range(8)]
CLUSTERS, PENDING = 4, 90
OWN = f'device.attributes["{DRIVER}"]'
SELECTORS = [
    f'{OWN}.model == "A100"',
    f'{OWN}.model.lowerAscii().matches("^[ah]100$")',
    f'{OWN}.model in ["T4", "H100"] || {OWN}.root > 1',
    f"has({OWN}.fast) && {OWN}.fast",
    f"cel.bind(own, {OWN}, own.?fast.orValue(true))",
    f'device.capacity["{DRIVER}"].memory.compareTo(quantity("40Gi")) >= 0',
    f'device.capacity["{DRIVER}"].memory.isLessThan(quantity("42G"))',
    f'{OWN}.cuda.isGreaterThan(semver("12.2.0"))',
    '"root" in device.attributes["topology.example.com"]',
]
OBJECTIONS = ["have no device", "have too few devices", "lack free devices", "that agree in", "do not reach"]


def random_devices(chance, count):
    def one(number):
        attributes = {
            "model": chance.choice(["A100", "H100", "T4"]),
            "root": chance.randrange(3),
            "cuda": {"version": chance.choice(["11.8.0", "12.2.0", "12.10.1-rc.1"])},
        }
        attributes |= {"fast": chance.random() < 0.5} if chance.random() < 0.7 else {}
        attributes |= (
            {"topology.example.com/root": chance.choice([0, 1, "0"])} if chance.random() < 0.8 else {}
        )
        return devices.device(f"d{number}", chance.choice(["16Gi", "40Gi", "80Gi"]), **attributes)

    return list(map(one, range(count)))


def random_objects(chance):
    in_zone = {
        "nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}]
    }
    objects = [
        devices.device_class(),
        devices.device_class(NIC, NIC),
        devices.resource_slice("zone", random_devices(chance, 2), NIC, nodeSelector=in_zone),
        devices.resource_slice("fabric", random_devices(chance, chance.randrange(2)), allNodes=True),
    ]
    for name in NODE_NAMES:
        own = random_devices(chance, chance.choice([0, 1, 2, 4, 6]))
        objects.append(devices.resource_slice(name, own, generation=2))
        if chance.random() < 0.3:
            objects.append(devices.resource_slice(name, random_devices(chance, 5), name=f"{name}-outdated"))
        if chance.random() < 0.5:
            objects.append(devices.resource_slice(name, random_devices(chance, 2), NIC))
        if own and chance.random() < 0.6:
            taken = devices.allocated(devices.claim(f"on-{name}"), name, chance.choice(own)["name"])
            here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
            taken["status"]["allocation"]["nodeSelector"] = {"nodeSelectorTerms": [here]}
            objects.append(taken)
    return objects


def random_claim(chance, name):
    def wish(counts=(1, 1, 1, 2, 3, None)):
        if chance.random() < 0.2:
            return devices.wish(count=chance.choice(counts), device_class=NIC)
        return devices.wish(
            *chance.sample(SELECTORS, chance.choice([0, 1, 1, 2])), count=chance.choice(counts)
        )

    # A second choice is never All: kube-scheduler 1.34 would judge the first choice by its selectors.
    requests = [
        devices.first_available(each, x=wish(), y=wish((1, 1, 2)))
        if chance.random() < 0.3
        else {"name": each, "exactly": wish()}
        for each in "ab"[: chance.choice([1, 1, 2])]
    ]
    names = [
        each["name"] + ("/x" if "firstAvailable" in each and chance.random() < 0.5 else "")
        for each in requests
    ]
    attribute = chance.choice(
        [f"{DRIVER}/root", f"{DRIVER}/cuda", f"{DRIVER}/fast", "topology.example.com/root"]
    )
    constraint = {
        "matchAttribute": attribute,
        "requests": chance.sample(names, chance.randint(0, len(names))),
    }
    # Where all of a node's devices break a constraint, kube-scheduler gives up on the whole pod.
    is_constrained = chance.random() < 0.6 and "'All'" not in repr(requests)
    return devices.claim(name, *requests, constraints=[constraint] * is_constrained)


def compare(kube, seed, folder, objections):
    chance = Random(seed)
    kube.add_nodes(*(node(name, labels={"zone": chance.choice("ab")}) for name in NODE_NAMES))
    objects, pods = random_objects(chance), []
    taken = [each["metadata"]["name"] for each in objects if "status" in each]
    for number in range(PENDING):
        own = [random_claim(chance, f"c{number}-{each}") for each in range(chance.choice([1, 1, 1, 2]))]
        names = [each["metadata"]["name"] for each in own] + chance.sample(
            taken, min(len(taken), chance.random() < 0.1)
        )
        spec = {"containers": [container()]} | devices.using(claims=names)
        objects += own
        pods.append({"metadata": {"name": f"p{number}", "namespace": "default"}, "spec": spec})
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda each: devices.create(kube, each), objects))
        list(pool.map(lambda each: kube.call("POST", PODS, each), pods))
    ours, theirs = OurFilters(kube.config), ask_kube_scheduler(kube, folder)
    for pod in pods:
        found, name = ours.judge(pod), pod["metadata"]["name"]
        assert found.nodes == theirs[name].nodes, (seed, name, found.words, theirs[name].words)
        objections.update(each for each in OBJECTIONS if any(each in words for words in found.words))
        objections["some fit"] += bool(found.nodes)


def test_we_agree_with_kube_scheduler_on_the_nodes_that_can_serve_claims(tmp_path):
    objections = Counter()
    for seed in range(CLUSTERS):
        kube = Kube()
        try:
            compare(kube, seed, tmp_path, objections)
        finally:
            kube.clean(has_kubelet=False)
    assert all(objections[each] for each in OBJECTIONS)
    assert objections["some fit"] > CLUSTERS * PENDING / 3
