"""Says whether autoscaling is on, and whether the cluster would take the placeholders."""

from django.conf import settings

from batchyard.cluster.autoscalers import detect_autoscaler
from batchyard.cluster.interface import Cluster
from batchyard.doctor.findings import Finding, Level


async def check_autoscaling(cluster: Cluster, lacking: str) -> Finding:
    """`lacking` names the rights for autoscaling that are missing."""
    mode, namespace = settings.AUTOSCALING, settings.PLACEHOLDER_NAMESPACE
    found = await detect_autoscaler(cluster)
    if mode == "off":
        despite = f", although {found} was found" if found else ""
        return Finding(Level.OFF, "autoscaling", f"BATCHYARD_AUTOSCALING is off{despite}")
    if mode == "auto" and not found:
        unseen = "; without the chart's rbac.autoscaling, only Karpenter can be" if lacking else ""
        return Finding(Level.OFF, "autoscaling", f"no autoscaler was found{unseen}")
    why = f"{found} was found" if found else "BATCHYARD_AUTOSCALING is on"
    if lacking:
        remedy = "Grant that (in the chart, set rbac.autoscaling=true), or set BATCHYARD_AUTOSCALING=off."
        return Finding(Level.FAULT, "autoscaling", f"{why}, but it may not {lacking}", remedy)
    return Finding(Level.OK, "autoscaling", f"{why}; placeholders go in the namespace {namespace}")
