"""Checks the GPU models that a job names against those that the scheduler has seen."""

from django.conf import settings

from batchyard.config.file import load_configuration
from batchyard.jobs.spec import JobManifest
from batchyard.leadership.models import GpuModels, Installation
from batchyard.manifests.kinds import Admitted
from batchyard_scheduler.model.gpu_models import models_meant, no_such_model


def stored_gpu_models() -> GpuModels | None:
    """None until a scheduler has seen the cluster's nodes."""
    stored: GpuModels | None = Installation.objects.values_list("gpu_models", flat=True).get()
    return stored


def check_gpu_models(job: Admitted[JobManifest]) -> None:
    """Refuses a job for whose models no node has ever been or can come, and warns of each absent model.

    A model whose nodes are away for a while must not make a schedule's or a sweep's jobs fail.
    """
    if not (names := job.manifest["spec"].get("gpuModels")) or not (models := stored_gpu_models()):
        return
    if not (absent := [name for name in names if not models_meant([name], models["present"])]):
        return
    label = load_configuration(settings.CONFIG_FILE).scheduler.gpu_model_label
    place, message = job.origin["spec"]["gpuModels"], no_such_model(absent, models["present"], label)
    if not models["is_autoscaled"]:
        (place.warn if models_meant(names, models["seen"]) else place.fail)(message)
    elif unseen := [name for name in absent if not models_meant([name], models["seen"])]:
        advice = "an autoscaler is asked for it as it is written, so it must be the label's whole value"
        place.warn(f"{no_such_model(unseen, models['seen'], label)}; {advice}")
