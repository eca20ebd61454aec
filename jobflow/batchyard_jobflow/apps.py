from typing import Any

from django.apps import AppConfig
from django.db.models.signals import post_delete, post_init, post_save


class JobFlowConfig(AppConfig):
    name = "batchyard_jobflow"

    def ready(self) -> None:
        from batchyard_jobflow import changes  # models cannot be imported sooner

        post_save.connect(self._leave_deleted_queue, sender="queues.PastQueue")
        for model in ("Flow", "Schedule"):
            post_save.connect(changes.note_change, sender=self.get_model(model))
        flows = self.get_model("Flow")
        post_delete.connect(changes.note_change, sender=flows)
        post_init.connect(changes.remember_state, sender=flows)
        post_save.connect(changes.log_saved_flow, sender=flows)
        post_delete.connect(changes.log_deleted_flow, sender=flows)

    def _leave_deleted_queue(self, instance: Any, created: bool, **details: Any) -> None:
        """What outlives its queue passes to the one above, and not to a later queue of the same name."""
        if created and instance.deleted_at:
            above = next(iter(instance.holders), "")
            for model, which in (("JobTemplate", {}), ("Schedule", {}), ("Flow", {"finished_at": None})):
                self.get_model(model)._default_manager.filter(queue=instance.name, **which).update(
                    queue=above
                )
