from typing import Any

from django.apps import AppConfig
from django.db.models.signals import post_delete, post_save


class JobFlowConfig(AppConfig):
    name = "batchyard_jobflow"

    def ready(self) -> None:
        post_save.connect(self._leave_deleted_queue, sender="queues.PastQueue")
        for model in ("Flow", "Schedule"):
            post_save.connect(self._tell_object, sender=self.get_model(model))
        post_delete.connect(self._tell_object, sender=self.get_model("Flow"))

    def _tell_object(self, instance: Any, **details: Any) -> None:
        """The status of a JobFlow or CronJob object follows its row."""
        from batchyard.custom_resources.changes import note_changes  # models cannot be imported sooner
        from batchyard.custom_resources.users import namespace_of

        if not getattr(instance, "parent", "") and namespace_of(instance.owner.username):
            note_changes([(instance.id, instance.phase if getattr(instance, "finished_at", None) else "")])

    def _leave_deleted_queue(self, instance: Any, created: bool, **details: Any) -> None:
        """What outlives its queue passes to the one above, and not to a later queue of the same name."""
        if created and instance.deleted_at:
            above = next(iter(instance.holders), "")
            for model, which in (("JobTemplate", {}), ("Schedule", {}), ("Flow", {"finished_at": None})):
                self.get_model(model)._default_manager.filter(queue=instance.name, **which).update(
                    queue=above
                )
