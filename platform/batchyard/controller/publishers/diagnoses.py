"""Stores why jobs wait."""

from collections.abc import Sequence

from django.db.models import Exists, OuterRef

from batchyard.jobs import models, store
from batchyard_scheduler.model.decisions import Diagnosis


def store_diagnoses(diagnoses: Sequence[Diagnosis]) -> None:
    models.Diagnosis.objects.bulk_create(
        [models.Diagnosis(each.equiv_class, each.reason.code, each.reason.redactable) for each in diagnoses],
        update_conflicts=True,
        unique_fields=["id"],
        update_fields=["code", "message"],
        batch_size=300,
    )
    for diagnosis in diagnoses:
        store.set_diagnosis(diagnosis.jobs, diagnosis.equiv_class)


def drop_unused_diagnoses() -> None:
    models.Diagnosis.objects.filter(~Exists(models.Job.objects.filter(diagnosis=OuterRef("id")))).delete()
