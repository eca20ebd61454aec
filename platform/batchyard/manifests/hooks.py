"""A site's own defaults and rules, loaded through the entry point group `batchyard.admission`."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

from batchyard.core.errors import Unavailable
from batchyard.manifests.field import Field

logger = logging.getLogger(__name__)

ENTRY_POINTS = "batchyard.admission"


class AdmissionHook:
    """Both methods see manifests of every kind, in the web process, from several threads at once."""

    name: str

    def defaults(self, manifest: dict[str, Any], user: str) -> None:
        """Changes the manifest as it was written. It is valid before, and is checked again after."""

    def validate(self, manifest: dict[str, Any], user: str) -> str | None:
        """Why the finished manifest is refused, if it is."""
        return None


class Hooks(NamedTuple):
    """The configured hooks, on behalf of one user."""

    hooks: Sequence[AdmissionHook]
    user: str
    namespace_for: Callable[[str], str] = lambda queue: "default"  # of a job that names none

    def with_defaults(self, origin: Field) -> Field:
        changed = origin.holding(deepcopy(origin.value))
        for hook in self.hooks:
            with _blaming(hook):
                hook.defaults(changed.value, self.user)
        return changed

    def validate(self, origin: Field, manifest: Mapping[str, Any]) -> None:
        for hook in self.hooks:
            with _blaming(hook):
                refusal = hook.validate(deepcopy(dict(manifest)), self.user)
            if refusal:
                origin.fail(f"{hook.name} refuses it: {refusal}")


@contextmanager
def _blaming(hook: AdmissionHook) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logger.exception("admission hook %s failed", hook.name)
        raise Unavailable(f"admission hook {hook.name} failed: {error!r}") from None
