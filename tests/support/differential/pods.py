"""Seeded random pods. Each has only a few kinds of rule, so that one rule often decides alone."""

from batchyard_scheduler.model.selectors import PREFERRED, REQUIRED
from tests.support.differential.clusters import (
    EFFECTS,
    LATE_CLASSES,
    NAMESPACES,
    NODE_LABELS,
    NODE_NAMES,
    TAINT_KEYS,
    TAINT_VALUES,
    maybe,
    some,
)
from tests.support.manifests import container
from tests.support.storage import HOST, ZONE, ephemeral, using

_POD_LABELS = {"app": ["web", "db", "cache"], "role": ["head", "worker"], "revision": ["1", "2"]}
_TOPOLOGY_KEYS = [HOST, ZONE, "rack"]
# By a fault in kube-scheduler 1.34 (kubernetes/kubernetes#141526), a namespaceSelector with only NotIn or
# DoesNotExist selects every namespace. This requirement changes no meaning, and keeps clear of the fault.
_ANY_NAMESPACE = {"key": "kubernetes.io/metadata.name", "operator": "Exists"}
_CLAIMS = [f"bound-{number}" for number in range(6)] + [f"late-{number}" for number in range(5)]


def running_pod(rng, name):
    rules = {
        _resources: 0.6,
        _host_ports: 0.3,
        _anti_affinity: 0.08,
        _pod_affinity: 0.1,
        _claims: 0.4,
        _disk: 0.3,
    }
    pod = _pod(rng, name, rules)
    pod["spec"]["nodeName"] = rng.choice(NODE_NAMES)
    return pod


def pending_pod(rng, name):
    if rng.random() < 0.25:  # the finer points of spreading seldom show beside other rules
        return _pod(rng, name, {_node_affinity: 0.6, _tolerations: 0.3, _fine_spread: 1})
    rules = {_resources: 0.35, _tolerations: 0.4, _selector: 0.12, _node_affinity: 0.25, _runtime_class: 0.08}
    rules |= {_host_ports: 0.25, _pod_affinity: 0.17, _anti_affinity: 0.17, _spread: 0.3}
    return _pod(rng, name, rules | {_claims: 0.3, _disk: 0.12, _useless_claim: 0.02})


def _pod(rng, name, chances):
    labels = {key: rng.choice(values) for key, values in _POD_LABELS.items() if rng.random() < 0.85}
    spec = {"containers": [container()], "affinity": {}, "volumes": []}
    for rule, chance in chances.items():
        if rng.random() < chance:
            rule(rng, spec)
    namespace = rng.choices(list(NAMESPACES), [4, 1, 1])[0]
    return {"metadata": {"name": name, "namespace": namespace, "labels": labels}, "spec": spec}


def _resources(rng, spec):
    def sized(name, **fields):
        sizes = {"cpu": ["0", "500m", 1, 4], "memory": ["1Gi", "3Gi", "10G"], "gpu": [1, 2]}
        return container(name=name, **{key: rng.choice(sizes[key]) for key in some(rng, sizes)}, **fields)

    spec["containers"] = [sized(f"main-{number}") for number in range(rng.randint(1, 2))]
    spec["initContainers"] = [
        sized(f"init-{number}", **maybe(rng, 0.5, restartPolicy="Always"))
        for number in range(rng.choice([0, 0, 1, 2]))
    ]


def _tolerations(rng, spec):
    def toleration():
        key = rng.choice([*TAINT_KEYS, *TAINT_KEYS, "node.kubernetes.io/unschedulable", ""])
        test = (
            {"operator": "Exists"} if not key or rng.random() < 0.5 else {"value": rng.choice(TAINT_VALUES)}
        )
        return {"key": key} | test | maybe(rng, 0.5, effect=rng.choice(EFFECTS))

    spec["tolerations"] = [toleration() for _ in range(rng.randint(1, 3))]


def _selector(rng, spec):
    spec["nodeSelector"] = {key: rng.choice(NODE_LABELS[key]) for key in some(rng, [ZONE, "disk"])}


def _expression(rng, labels):
    key, operator = rng.choice(list(labels)), rng.choice(["In", "In", "NotIn", "Exists", "DoesNotExist"])
    return {"key": key, "operator": operator} | (
        {"values": some(rng, labels[key])} if "In" in operator else {}
    )


def _node_affinity(rng, spec):
    def expression():
        comparison = {
            "key": "cores",
            "operator": rng.choice(["Gt", "Lt"]),
            "values": [rng.choice(["4", "16", "20"])],
        }
        return comparison if rng.random() < 0.3 else _expression(rng, NODE_LABELS)

    def term():
        name = {
            "key": "metadata.name",
            "operator": rng.choice(["In", "NotIn"]),
            "values": [rng.choice(NODE_NAMES)],
        }
        expressions = [expression() for _ in range(rng.randint(1, 2))]
        return maybe(rng, 0.9, matchExpressions=expressions) | maybe(rng, 0.2, matchFields=[name])

    spec["affinity"]["nodeAffinity"] = {
        REQUIRED: {"nodeSelectorTerms": [term() for _ in range(rng.randint(1, 2))]},
        PREFERRED: [{"weight": 5, "preference": term()}],
    }


def _runtime_class(rng, spec):
    spec["runtimeClassName"] = rng.choice(["confined", "heavy"])


def _host_ports(rng, spec):
    port = {"containerPort": (number := rng.choice([80, 80, 80, 443])), "hostPort": number}
    port |= maybe(rng, 0.25, protocol="UDP") | maybe(
        rng, 0.8, hostIP=rng.choice(["0.0.0.0", *["127.0.0.1", "127.0.0.2"] * 3])
    )
    if rng.random() < 0.2:
        spec["hostNetwork"] = True
        del port["hostPort"]
    rng.choice(spec["containers"] + spec.get("initContainers", []))["ports"] = [port]


def _pods_by_label(rng, keyed):
    """The fields in `keyed` narrow the selector by the pod's own revision."""
    by_expression = {
        "matchExpressions": [_expression(rng, {key: _POD_LABELS[key] for key in ("app", "role")})]
    }
    by_label = {"matchLabels": {"app": rng.choice(_POD_LABELS["app"])}}
    [selector] = rng.choices([by_label, by_expression, by_label | by_expression, {}, None], [8, 6, 2, 1, 1])
    if selector is None:
        return {}
    return {"labelSelector": selector} | maybe(rng, 0.3, **{rng.choice(keyed): ["revision"]})


def _pod_terms(rng):
    def term():
        by_expression = {"matchExpressions": [_expression(rng, {"env": ["test"]}), _ANY_NAMESPACE]}
        by_label = rng.choice([{}, {"matchLabels": {"tier": "gold"}}, by_expression])
        return (
            {"topologyKey": rng.choice(_TOPOLOGY_KEYS)}
            | _pods_by_label(rng, ["matchLabelKeys", "mismatchLabelKeys"])
            | maybe(rng, 0.3, namespaces=some(rng, NAMESPACES))
            | maybe(rng, 0.3, namespaceSelector=by_label)
        )

    return {
        REQUIRED: [term() for _ in range(rng.choice([1, 1, 2]))],
        PREFERRED: [{"weight": 5, "podAffinityTerm": term()}],
    }


def _pod_affinity(rng, spec):
    spec["affinity"]["podAffinity"] = _pod_terms(rng)


def _anti_affinity(rng, spec):
    spec["affinity"]["podAntiAffinity"] = _pod_terms(rng)


def _spread(rng, spec):
    def constraint(key):
        required = {"whenUnsatisfiable": "DoNotSchedule"} | maybe(rng, 0.3, minDomains=rng.randint(2, 5))
        return (
            {"topologyKey": key, "maxSkew": rng.choice([1, 1, 2])}
            | (required if rng.random() < 0.9 else {"whenUnsatisfiable": "ScheduleAnyway"})
            | _pods_by_label(rng, ["matchLabelKeys"])
            | maybe(rng, 0.5, nodeAffinityPolicy=rng.choice(["Honor", "Ignore"]))
            | maybe(rng, 0.5, nodeTaintsPolicy=rng.choice(["Honor", "Ignore"]))
        )

    spec["topologySpreadConstraints"] = [constraint(key) for key in some(rng, _TOPOLOGY_KEYS)]


def _fine_spread(rng, spec):
    apps = {"key": "app", "operator": "In", "values": some(rng, _POD_LABELS["app"], 3)}
    spec["topologySpreadConstraints"] = [
        {"topologyKey": rng.choice([ZONE, "rack", "disk"]), "maxSkew": rng.randint(1, 3)}
        | {"whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchExpressions": [apps]}}
        | maybe(rng, 0.3, minDomains=rng.randint(3, 5))
        | maybe(rng, 0.5, nodeAffinityPolicy="Ignore")
        | maybe(rng, 0.5, nodeTaintsPolicy="Honor")
    ]


def _claims(rng, spec):
    own = ephemeral(rng.choice(LATE_CLASSES), size=rng.randrange(1, 40, 2))
    spec["volumes"] += using(*some(rng, [*_CLAIMS, own], 3))["volumes"]


def _useless_claim(rng, spec):
    spec["volumes"].append(
        {"name": "useless", "persistentVolumeClaim": {"claimName": rng.choice(["useless", "absent"])}}
    )


def _disk(rng, spec):
    name, shared = rng.choice(["d1", "d1", "d2"]), {"readOnly": rng.random() < 0.5}
    sources = {
        "gcePersistentDisk": {"pdName": name},
        "awsElasticBlockStore": {"volumeID": f"vol-{name}"},
        "iscsi": {"iqn": f"iqn.2020-01.com.example:{name}", "targetPortal": "disks.invalid", "lun": 0},
        "rbd": {"image": name, "monitors": some(rng, ["m1.invalid", "m2.invalid"])},
    }
    kind = rng.choice(list(sources))
    spec["volumes"].append({"name": "disk", kind: sources[kind] | shared})
