"""What a placeholder says of its task's constraints."""

from dataclasses import replace

from batchyard.cluster.resource_quotas import quota_room
from batchyard.controller.autoscaling.manifests import placeholder_manifests
from batchyard_scheduler.model.job import Pod
from batchyard_scheduler.model.neighbours import HostPort
from batchyard_scheduler.model.pod_info import PodInfo
from batchyard_scheduler.model.queue import Queue
from batchyard_scheduler.model.selectors import REQUIRED, Requirement, equal_to
from batchyard_scheduler.model.storage import ClaimRequest, StorageClass, Volume, VolumeClaim
from batchyard_scheduler.model.topology import HOST_LABEL, Topology
from tests.autoscaling.world import Autoscaled
from tests.scheduler.world import job, node, nodes, size, task
from tests.support.manifests import GPU, container

ZONE = "topology.kubernetes.io/zone"
MODEL = "nvidia.com/gpu.product"


def shown(world, name="job"):
    world.asking()
    groups = world.scheduler.scale_ups.state.scale_ups[name].placeholders
    return [pod["spec"] for group in groups for pod in placeholder_manifests("us", group).values()]


def requirement(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def node_terms(spec):
    return [
        each["matchExpressions"] for each in spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    ]


def pod_terms(spec, kind):
    return [
        (each["topologyKey"], each["namespaces"], each["labelSelector"]["matchExpressions"][-1])
        for each in spec["affinity"][kind][REQUIRED]
    ]


def test_each_task_has_placeholders_of_its_own_size():
    tasks = [task("driver", cpu="500m"), task("worker", replicas=2, gpu=8, memory="1Gi")]
    requests = [
        each["containers"][0]["resources"]["requests"] for each in shown(Autoscaled([], [job("job", tasks)]))
    ]
    assert requests == [{"cpu": "0.5"}] + [{"memory": "1Gi", GPU: "8"}] * 2


def test_the_pool_and_full_models_join_the_affinity_and_node_names_and_metrics_leave_it():
    terms = [
        {"matchExpressions": [requirement(ZONE, "In", "a", "b"), requirement(HOST_LABEL, "NotIn", "bad")]},
        {"matchExpressions": [requirement("spot", "Exists"), requirement("metrics.cpu", "Lt", "5")]},
        {"matchFields": [requirement("metadata.name", "In", "gone")]},
    ]
    pod = {
        "nodeSelector": {"os": "linux"},
        "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}},
    }
    queue = Queue("default", pool=equal_to({"pool": "gpu"}), model_capability={f"{GPU}@H100": 4 * 1000})
    [spec] = shown(Autoscaled([], [job("job", gpu=8, pod=pod)], [queue]))
    assert spec["nodeSelector"] == {"os": "linux", "pool": "gpu"}
    assert node_terms(spec) == [
        [requirement(MODEL, "NotIn", "H100"), requirement(ZONE, "In", "a", "b")],
        [requirement(MODEL, "NotIn", "H100"), requirement("spot", "Exists")],
    ]


def test_a_gang_asks_for_nodes_of_any_one_of_its_models():
    present = node(gpu=8, labels={MODEL: "NVIDIA-A100-SXM4-80GB"})
    world = Autoscaled([present], [job("job", replicas=2, gpu=8, gpu_models=("A100", "H100", "NVIDIA-B200"))])
    world.scheduler.autoscaling.gpu_models = ("NVIDIA-A10", "NVIDIA-H100-PCIe")  # these have no node now
    first, _ = shown(world)
    models = "NVIDIA-A100-SXM4-80GB", "NVIDIA-B200", "NVIDIA-H100-PCIe"
    assert node_terms(first) == [[requirement(MODEL, "In", *models)]]
    assert [each["topologyKey"] for each in first["affinity"]["podAffinity"][REQUIRED]] == [MODEL]
    world.add_nodes("h1", labels={MODEL: "NVIDIA-H100-PCIe"})
    assert world.running() == {}
    world.add_nodes("h2", labels={MODEL: "NVIDIA-H100-PCIe"})
    assert (world.nodes_of("job"), world.asking()) == (["h1", "h2"], {})


def test_a_model_that_has_no_node_yet_is_asked_for():
    [spec] = shown(Autoscaled(nodes(1, gpu=8), [job("job", gpu=8, gpu_models=("NVIDIA-L4",))]))
    assert (spec["nodeSelector"], spec["affinity"]) == ({MODEL: "NVIDIA-L4"}, {})


def test_volumes_become_the_zones_in_which_they_can_be_used():
    def using(claim):
        return job(claim, pod={"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]})

    world = Autoscaled([], [using(each) for each in ("zonal", "new", "local")])
    on_one_node = ((Requirement(HOST_LABEL, "In", ("gone",)),),)
    for table, name, value in [
        *(("listed", each, True) for each in ("claims", "volumes", "storage_classes")),
        ("claims", "default/zonal", VolumeClaim(volume="zonal", is_bound=True)),
        ("volumes", "zonal", Volume(labels={ZONE: "b"})),
        ("claims", "default/local", VolumeClaim(volume="local", is_bound=True)),
        ("volumes", "local", Volume(affinity=on_one_node)),
        ("claims", "default/new", VolumeClaim(ClaimRequest("fast"))),
        ("storage_classes", "fast", StorageClass("csi", True, (equal_to({ZONE: "c"}),))),
    ]:
        world.cache.set_cluster_object(table, name, value)
    assert world.asking() == {"zonal": 1, "new": 1}
    assert [shown(world, each)[0]["nodeSelector"] for each in ("zonal", "new")] == [{ZONE: "b"}, {ZONE: "c"}]
    assert "volumes" not in shown(world, "zonal")[0]


def test_a_required_topology_holds_the_placeholders_together_and_near_the_rest_of_their_gang():
    world = Autoscaled([], [job("job", replicas=2, gpu=8, topology=Topology("zone"))])
    tasks = requirement("batchyard.io/placeholder-task", "In", "0")
    assert [pod_terms(each, "podAffinity") for each in shown(world)] == [[(ZONE, [], tasks)]] * 2
    world.add_nodes("a", "b", labels={ZONE: "east"})
    world.cache.remove_node("b")
    world.lose_pod("job", "b")
    assert [each["nodeSelector"] for each in shown(world)] == [{ZONE: "east"}]


def test_pods_that_must_share_a_host_are_shown_as_one():
    [spec] = shown(Autoscaled([], [job("job", replicas=4, gpu=2, topology=Topology("host"))]))
    assert spec["containers"][0]["resources"]["requests"] == {GPU: "8"}


def test_rules_among_a_jobs_pods_hold_among_its_placeholders():
    own, cache = ({"labelSelector": {"matchLabels": {"app": each}}} for each in ("train", "cache"))
    pod = {
        "affinity": {
            "podAntiAffinity": {REQUIRED: [own | {"topologyKey": HOST_LABEL}]},
            "podAffinity": {REQUIRED: [cache | {"topologyKey": ZONE}]},
        },
        "topologySpreadConstraints": [
            own | {"topologyKey": "rack", "maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule"}
        ],
    }
    [spec] = shown(Autoscaled([], [job("job", [replace(task(pod=pod), labels={"app": "train"})])]))
    tasks = requirement("batchyard.io/placeholder-task", "In", "0")
    assert pod_terms(spec, "podAntiAffinity") == [
        (HOST_LABEL, ["default"], requirement("app", "In", "train")),
        (HOST_LABEL, [], tasks),
    ]
    assert pod_terms(spec, "podAffinity") == [(ZONE, ["default"], requirement("app", "In", "cache"))]
    [spread] = spec["topologySpreadConstraints"]
    assert (spread["maxSkew"], spread["labelSelector"]["matchExpressions"][-1]) == (2, tasks)


def test_a_host_port_keeps_a_placeholder_from_whatever_else_has_it():
    pod = {"containers": [container(ports=[{"containerPort": 80, "hostPort": 80}])]}
    world = Autoscaled(nodes(1), [job("job", pod=pod)])
    proxy = PodInfo("web", {"app": "proxy"}, ports=(HostPort(80),))
    world.cache.set_other_pod(Pod("proxy", node().name, size(cpu=1), traits=proxy))
    [spec] = shown(world)
    assert "ports" not in spec["containers"][0]
    assert pod_terms(spec, "podAntiAffinity") == [
        (HOST_LABEL, [], requirement("batchyard.io/host-port-80-tcp", "Exists")),
        (HOST_LABEL, ["web"], requirement("app", "In", "proxy")),
    ]


def test_the_room_in_a_namespace_is_the_least_that_its_quotas_leave():
    def quota(hard, used, **spec):
        return {"metadata": {"name": "q"}, "spec": spec, "status": {"hard": hard, "used": used}}

    quotas = [
        quota({"requests.cpu": "8", f"requests.{GPU}": "8"}, {"requests.cpu": "1"}),
        quota({"limits.cpu": "6"}, {"limits.cpu": "2"}),
        quota({"pods": "0"}, {}, scopes=["BestEffort"]),
    ]
    assert quota_room(quotas) == size(cpu=4, gpu=8)
