"""Builds DRA's objects."""

DRIVER = "gpu.nvidia.com"
API_VERSION = "resource.k8s.io/v1"


def _object(kind, name, spec, namespace=None):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name=DRIVER, driver=DRIVER, **spec):
    return _object("DeviceClass", name, {"selectors": selectors(f'device.driver == "{driver}"')} | spec)


def device(name, memory="40Gi", fields=None, **attributes):
    kinds = {bool: "bool", int: "int", str: "string"}
    typed = {
        key: each if isinstance(each, dict) else {kinds[type(each)]: each} for key, each in attributes.items()
    }
    return {"name": name, "attributes": typed, "capacity": {"memory": {"value": memory}}} | (fields or {})


def gpus(count, **attributes):
    return [device(f"gpu-{number}", **attributes) for number in range(count)]


def resource_slice(node, devices, driver=DRIVER, name=None, pool=None, generation=1, slices=1, **spec):
    place = spec if spec.keys() & {"allNodes", "nodeSelector"} else {"nodeName": node} | spec
    pool = {"name": pool or node, "generation": generation, "resourceSliceCount": slices}
    return _object(
        "ResourceSlice",
        name or f"{node}-{driver}",
        {"driver": driver, "pool": pool, "devices": devices} | place,
    )


def wish(*expressions, count=1, device_class=DRIVER, **fields):
    amount = {"allocationMode": "All"} if count is None else {"count": count}
    return {"deviceClassName": device_class, "selectors": selectors(*expressions)} | amount | fields


def request(*expressions, name="gpu", **fields):
    return {"name": name, "exactly": wish(*expressions, **fields)}


def first_available(name="gpu", **wishes):
    return {"name": name, "firstAvailable": [{"name": key} | each for key, each in wishes.items()]}


def claim(name, *requests, namespace="default", constraints=()):
    devices = {"requests": list(requests or [request()]), "constraints": list(constraints)}
    return _object("ResourceClaim", name, {"devices": devices}, namespace)


def claim_template(name, *requests, namespace="default", **fields):
    return _object(
        "ResourceClaimTemplate", name, {"spec": claim(name, *requests, **fields)["spec"]}, namespace
    )


def allocated(manifest, pool, *names, driver=DRIVER):
    results = [{"request": "gpu", "driver": driver, "pool": pool, "device": each} for each in names]
    return manifest | {"status": {"allocation": {"devices": {"results": results}}}}


def using(*templates, claims=()):
    """The part of a pod's spec that names these."""
    entries = [{"name": each, "resourceClaimTemplateName": each} for each in templates]
    return {"resourceClaims": entries + [{"name": each, "resourceClaimName": each} for each in claims]}


def path_of(manifest):
    """Of its collection."""
    namespace, kind = manifest["metadata"].get("namespace"), manifest["kind"].lower()
    scope = f"namespaces/{namespace}/" if namespace else ""
    return f"/apis/{API_VERSION}/{scope}{kind}{'es' if kind.endswith('s') else 's'}"


def create(kube, *manifests):
    for each in manifests:
        made = kube.create(path_of(each), each)
        if "status" in each:
            kube.call(
                "PUT", f"{path_of(each)}/{each['metadata']['name']}/status", made | {"status": each["status"]}
            )


def claims_in(kube):
    found = kube.call("GET", f"/apis/{API_VERSION}/resourceclaims")["items"]
    return {each["metadata"]["name"]: each for each in found}


def devices_of(claim):
    results = claim["status"].get("allocation", {}).get("devices", {}).get("results", [])
    return [each["device"] for each in results]
