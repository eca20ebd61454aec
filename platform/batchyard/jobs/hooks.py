"""A site's admission hooks, as they apply to one user's jobs."""

from django.conf import settings

from batchyard.accounts.models import User
from batchyard.config.file import load_configuration
from batchyard.manifests.hooks import Hooks
from batchyard.queues.policy import current_policy


def hooks_for(user: User) -> Hooks | None:
    hooks = load_configuration(settings.CONFIG_FILE).admission
    return Hooks(hooks, user.username, current_policy().namespace_for) if hooks else None
