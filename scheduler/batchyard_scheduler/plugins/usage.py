from batchyard_scheduler.framework.attempt import Attempt
from batchyard_scheduler.framework.plugin import BuiltIn
from batchyard_scheduler.model.node_table import Mask
from batchyard_scheduler.model.selectors import Requirement


class Usage(BuiltIn):
    name = "usage"


def nodes_meeting(attempt: Attempt, requirement: Requirement, is_required: bool) -> Mask:
    """For a requirement on a `metrics.*` key. The caller does not change the mask."""
    return attempt.nodes.everywhere() & is_required
