"""What the stand-in kubelet checks of shares and claims, as their pods start."""

import time
from collections import Counter

from tests.support import devices

NIC = "nic.example.com"
CLAIMS = f"/apis/{devices.API_VERSION}/resourceclaims"
HOLDER, GPU_ID = "batchyard.io/gpu-holder", "batchyard.io/gpu"


def install(kube):
    """Every node reaches these devices, since nodes come and go."""
    pool = devices.resource_slice("fabric", devices.gpus(12), NIC, allNodes=True)
    template = devices.claim_template("nic", devices.request(device_class=NIC))
    for each in (devices.device_class(NIC, NIC), pool, template):
        kube.do("POST", devices.path_of(each), each)


def share_of(manifest):
    """In thousandths."""
    variables = manifest["spec"]["containers"][0].get("env", ())
    return next(
        (round(float(each["value"]) * 1000) for each in variables if each["name"] == "GPU_PORTION"), 0
    )


class Devices:
    def __init__(self, kube, errors):
        self.seen = Counter()
        self.holders = {}  # the node of each GPU that is held
        self.drained = {}  # when a drain evicted each pod, by uid
        self._kube, self._errors = kube, errors
        self._used = Counter()  # by device, in thousandths

    async def take(self, manifest, is_over):
        """Returns what to give back."""
        metadata, taken = manifest["metadata"], Counter()
        if share := share_of(manifest):
            taken[gpu := metadata["annotations"][GPU_ID]] = share
            # A drain may take a holder just as a sharer is being created, which is then evicted.
            is_just_drained = time.monotonic() < self.drained.get(gpu, 0) + 5
            if self.holders.get(gpu) != manifest["spec"]["nodeName"] and not is_just_drained:
                self._errors.append(f"{metadata['name']} started on {gpu}, which nothing holds")
        for entry in manifest["spec"].get("resourceClaims", ()):
            path = f"/apis/{devices.API_VERSION}/namespaces/{metadata['namespace']}/resourceclaims"
            claim = await self._kube.call("GET", f"{path}/{entry['resourceClaimName']}") or {"status": {}}
            if metadata["uid"] in [each["uid"] for each in claim["status"].get("reservedFor", ())]:
                taken.update(dict.fromkeys(devices.devices_of(claim), 1000))
            elif not is_over() and await self._kube.call(
                "GET", f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
            ):
                self._errors.append(f"{metadata['name']} got a node before its claim was reserved for it")
        if is_over():
            return Counter()
        self._used += taken
        self.seen["shares" if share else "claims"] += bool(taken)
        self._errors += [f"{metadata['name']} overfills {each}" for each in taken if self._used[each] > 1000]
        return taken

    def give_back(self, taken):
        self._used -= taken
