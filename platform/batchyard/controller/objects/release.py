"""Two installations that served the same objects would each run them, as when `batchyard up` on a laptop
uses a cluster where the chart is installed. So the Helm release that owns the CRDs serves them alone.
"""

from batchyard.cluster.interface import Cluster, ClusterError
from batchyard.cluster.kinds import CRDS
from batchyard.manifests.crds import GROUP

_OWNER = "meta.helm.sh/release-namespace"
_REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


class ReleaseCheck:
    def __init__(self) -> None:
        self._username = ""

    async def why_paused(self, cluster: Cluster) -> str:
        try:
            definition = await cluster.request("GET", f"{CRDS}/jobs.{GROUP}")
            if not (namespace := definition["metadata"].get("annotations", {}).get(_OWNER)):
                return ""
            if not self._username:
                self._username = (await cluster.request("POST", _REVIEWS, {}))["status"]["userInfo"][
                    "username"
                ]
        except ClusterError as error:
            if error.status in (403, 404):
                return ""
            raise
        if self._username.startswith(f"system:serviceaccount:{namespace}:"):
            return ""
        return (
            f"their CRDs belong to the Helm release in the namespace {namespace}; "
            f"if that is no more, run `kubectl annotate crd jobs.{GROUP} {_OWNER}-`"
        )
