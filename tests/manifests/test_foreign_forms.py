from tests.support.manifests import GPU, job, queue


def kai(name, **spec):
    return queue(name, **spec) | {"apiVersion": "scheduling.run.ai/v2"}


def test_kais_units_and_unlimited(api):
    resources = {
        "cpu": {"quota": 1500, "limit": -1, "overQuotaWeight": 1},
        "memory": {"quota": -1, "limit": 2000},
        "gpu": {"quota": 2.5, "overQuotaWeight": 3},
    }
    answer = api.ok(
        "POST",
        "queues/",
        kai("team", parentQueue="default", resources=resources, reclaimMinRuntime="5m"),
        201,
    )
    assert (
        answer["spec"].items()
        >= {
            "deserved": {"cpu": "1.5", "memory": "unlimited", GPU: "2.5"},
            "capability": {"memory": "2G", GPU: "0"},
            "weight": {"cpu": 1, "memory": 0, GPU: 3},
            "parent": "default",
            "reclaimMinRuntime": 300,
        }.items()
    )
    assert answer["warnings"][0].startswith("spec.resources.gpu.limit: ")


def test_volcanos_hierarchy_annotations_make_a_tree(api):
    leaf = queue("dev")
    leaf["metadata"]["annotations"] = {
        "volcano.sh/hierarchy": "root/eng/dev",
        "volcano.sh/hierarchy-weights": "1/2/8",
    }
    api.apply(leaf)
    specs = {
        each["name"]: (each["spec"].get("parent"), each["spec"]["weight"])
        for each in api.get("queues/")["results"]
    }
    assert specs == {"default": (None, 1), "root-eng": (None, 2), "dev": ("root-eng", 8)}


def test_what_kubectl_prints_of_a_volcano_job_can_be_submitted(api):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    volumes = [{"mountPath": "/v", "volumeClaim": claim, "volumeClaimName": "job-pvc-made"}]
    printed = job(spec={"maxRetry": 0, "volumes": volumes}, fields={"maxRetry": 3})
    printed |= {"apiVersion": "batch.volcano.sh/v1alpha1", "status": {"state": {"phase": "Running"}}}
    printed["metadata"] |= {
        "uid": "1",
        "resourceVersion": "2",
        "managedFields": [{"fieldsV1": {"f:spec": {}}}],
    }
    [job_id] = api.apply(
        {"apiVersion": "v1", "kind": "List", "metadata": {"resourceVersion": ""}, "items": [printed]}
    )
    manifest = api.job(job_id)["manifest"]
    [task] = manifest["spec"]["tasks"]
    assert (manifest["spec"]["maxRetry"], task["failAfterRestarts"], "maxRetry" in task) == (3, 3, False)
    assert api.command(job_id, "clone", 201)["manifest"]["spec"] == manifest["spec"]
