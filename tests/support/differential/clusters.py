"""Seeded random clusters. Labels and values come from small sets, so that rules often meet."""

from tests.support.manifests import node
from tests.support.storage import DRIVER, HOST, ZONE, claim, csi_node, storage_class, volume

NAMESPACES = {"red": {"tier": "gold"}, "green": {"tier": "gold", "env": "test"}, "blue": {}}
ZONES = ["a", "b", "c"]
NODE_NAMES = [f"n{number}" for number in range(14)]
NODE_LABELS = {
    ZONE: ZONES,
    "rack": ["r1", "r2", "r3", "r4"],
    "disk": ["ssd", "hdd", ""],
    "cores": ["4", "16", "64", "many"],
}
TAINT_KEYS, TAINT_VALUES = ["dedicated", "sandbox"], ["", "ml"]
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]
LATE_CLASSES = ["by-hand", "by-hand", "zonal", "anywhere"]
_OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
_MODES = ["ReadWriteOnce", "ReadWriteMany"]


def some(rng, choices, most=2):
    return rng.sample(list(choices), rng.randint(1, min(most, len(choices))))


def maybe(rng, chance, **fields):
    return fields if rng.random() < chance else {}


def random_nodes(rng):
    for name in NODE_NAMES:
        labels = {key: rng.choice(values) for key, values in NODE_LABELS.items() if rng.random() < 0.85}
        taints = [
            {"key": key, "value": rng.choice(TAINT_VALUES), "effect": rng.choice(EFFECTS)}
            for key in TAINT_KEYS
            if rng.random() < 0.12
        ]
        yield node(
            name,
            cpu=rng.choice([2, 8, 16, 16]),
            memory=rng.choice(["4Gi", "32Gi", "64Gi"]),
            gpu=rng.choice([None, 2, 8]),
            pods=rng.choice([3] + [110] * 7),
            labels=labels | {HOST: name},
            taints=taints,
            unschedulable=rng.random() < 0.1,
        )


def runtime_classes(rng):
    scheduling = {
        "nodeSelector": {"rack": rng.choice(NODE_LABELS["rack"])},
        "tolerations": [{"key": "sandbox", "operator": "Exists"}],
    }
    yield {"metadata": {"name": "confined"}, "handler": "a", "scheduling": scheduling}
    yield {"metadata": {"name": "heavy"}, "handler": "b", "overhead": {"podFixed": {"cpu": "1500m"}}}


def random_storage(rng):
    """No two sizes are equal, for kube-scheduler would choose between them by chance."""
    yield storage_class("by-hand", None)
    yield storage_class("zonal", zones=some(rng, ZONES))
    yield storage_class("anywhere")
    yield storage_class("soon", waits=False)
    yield from (_csi_node(rng, name) for name in NODE_NAMES if rng.random() < 0.8)
    for number, size in enumerate(rng.sample(range(1, 60), 16)):
        free = volume(
            f"free-{number}",
            rng.choice(LATE_CLASSES[:3]),
            size,
            on=_somewhere(rng),
            labels=maybe(rng, 0.5, speed="fast"),
            modes=some(rng, _MODES),
            **maybe(rng, 0.1, volumeMode="Block"),
            **maybe(
                rng, 0.15, claimRef={"namespace": rng.choice(list(NAMESPACES)), "name": f"late-{number}"}
            ),
        )
        yield free | maybe(rng, 0.1, status={"phase": "Failed"})
    for namespace in NAMESPACES:
        yield from _bound_claims(rng, namespace)
        yield from _unbound_claims(rng, namespace)


def _csi_node(rng, name):
    manifest = csi_node(name, rng.choice([None, 0, 1, 2, 3]), [ZONE], DRIVER)
    manifest["spec"]["drivers"] += csi_node(name, rng.randint(1, 2), driver="ebs.csi.aws.com")["spec"][
        "drivers"
    ]
    manifest["metadata"]["annotations"] = {
        "storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/aws-ebs"
    }
    return manifest


def _somewhere(rng):
    zones, hosts = {ZONE: some(rng, ZONES)}, {HOST: some(rng, NODE_NAMES, 4)}
    return rng.choice([zones, hosts, hosts, zones | {"disk": ["ssd", "hdd"]}])


def _bound_claims(rng, namespace):
    for number in range(6):
        name, mode = f"{namespace}-{number}", "ReadWriteOncePod" if number == 0 else rng.choice(_MODES)
        zone = {rng.choice([ZONE, _OLD_ZONE]): "__".join(some(rng, ZONES))}
        source = rng.choice([{}, {}, {"driver": None, "nfs": {"server": "files.invalid", "path": "/"}}])
        fields = maybe(rng, 0.4, on=_somewhere(rng)) | maybe(rng, 0.35, labels=zone) | source
        yield volume(
            name, "soon", modes=[mode], claimRef={"namespace": namespace, "name": f"bound-{number}"}, **fields
        )
        yield claim(f"bound-{number}", "soon", bound_to=name, namespace=namespace, mode=mode)


def _unbound_claims(rng, namespace):
    for number, size in enumerate(rng.sample(range(2, 40, 2), 5)):
        yield claim(
            f"late-{number}",
            rng.choice(LATE_CLASSES),
            namespace=namespace,
            size=size,
            mode=rng.choice(_MODES),
            **maybe(rng, 0.2, selector={"matchLabels": {"speed": "fast"}}),
            **maybe(rng, 0.1, volumeMode="Block"),
            **maybe(rng, 0.15, annotations={"volume.kubernetes.io/selected-node": rng.choice(NODE_NAMES)}),
        )
    yield rng.choice(
        [
            claim("useless", "soon", namespace=namespace),
            claim("useless", "zonal", namespace=namespace, volumeName="free-0"),
            claim("useless", "soon", bound_to="absent", namespace=namespace),
            claim("useless", "zonal", namespace=namespace) | {"status": {"phase": "Lost"}},
        ]
    )
