"""Objects without a cluster: the controller's transactions and its status, called directly."""

from copy import deepcopy
from uuid import uuid4

import pytest
from django.utils import timezone

from batchyard.controller.objects import records
from batchyard.controller.objects.interface import Report
from batchyard.controller.objects.kinds import served_kinds
from batchyard.custom_resources.models import CustomObject
from batchyard.custom_resources.users import user_for
from batchyard.jobs.redaction import Reader
from batchyard.leadership import lease
from batchyard.manifests.crds import DEFINITIONS


class Applier:
    def __init__(self):
        self.term = lease.Term(lease.acquire("test"))
        self._kinds = {each.name: each for each in served_kinds()}

    def create(self, manifest, namespace="default"):
        item = deepcopy(manifest)
        item["metadata"] |= {
            "uid": str(uuid4()),
            "generation": 1,
            "creationTimestamp": "2030-01-01T00:00:00Z",
        }
        if DEFINITIONS[item["kind"]].is_namespaced:
            item["metadata"]["namespace"] = namespace
        return self._apply(item, records.new_record(self._kinds[item["kind"]], item, ""))

    def edit(self, item, **spec):
        """Gives the edited object, and leaves the given one as it is."""
        item = deepcopy(item)
        item["spec"] = {key: each for key, each in (item["spec"] | spec).items() if each is not None}
        item["metadata"]["generation"] += 1
        return self._apply(item, self.record(item))

    def delete(self, item):
        return records.remove(self.term, self._kinds[item["kind"]], item["metadata"]["uid"], with_target=True)

    def record(self, item):
        return CustomObject.objects.get(uid=item["metadata"]["uid"])

    def id(self, item):
        return self.record(item).target

    def status(self, item):
        records.take_changes(self.term)
        kind, record = self._kinds[item["kind"]], self.record(item)
        row = kind.handler.load([record.target]).get(record.target)
        progress = row and kind.handler.progress(row, Reader(user_for(record.namespace)))
        item["status"] = kind.status(
            Report(item, item.get("status", {}), record, row, progress, timezone.now())
        )
        return item["status"]

    def _apply(self, item, record):
        records.apply(self.term, self._kinds[item["kind"]], item, record, get=None)
        return item


@pytest.fixture
def applier(db):
    return Applier()
