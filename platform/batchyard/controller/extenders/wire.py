"""Reading extenders' answers. Go matches field names whatever their case, and so do we."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from batchyard.controller.extenders.transport import ExtenderError
from batchyard_scheduler.extenders.questions import Answer

_LONGEST_CAUSE = 200
_HIGHEST_SCORE = 10


def read_filter(result: Any, asked: Sequence[str]) -> Answer:
    check_no_error(result)
    with _well_formed():
        passed = _get(result, "NodeNames")
        if passed is None:
            passed = [each["metadata"]["name"] for each in _get(_get(result, "Nodes") or {}, "items") or ()]
        lasting = _get(result, "FailedAndUnresolvableNodes") or {}
        causes, allowed = (_get(result, "FailedNodes") or {}) | lasting, set(passed)
        refusals = {
            node: _short(causes.get(node) or "no cause given") for node in asked if node not in allowed
        }
        return Answer(refusals, tuple(node for node in refusals if node in lasting))


def read_priorities(result: Any, asked: Sequence[str]) -> Answer:
    with _well_formed():
        given = {_get(each, "Host"): int(_get(each, "Score") or 0) for each in result or ()}
        return Answer(
            scores={node: min(max(given[node], 0), _HIGHEST_SCORE) for node in asked if node in given}
        )


def read_preemption(result: Any, asked: Sequence[str]) -> dict[str, set[str]]:
    """The victims' uids, for each node on which it allows evictions."""
    with _well_formed():
        accepted = _get(result, "NodeNameToMetaVictims") or {}
        return {
            node: {str(_get(pod, "UID")) for pod in _get(accepted[node] or {}, "Pods") or ()}
            for node in asked
            if node in accepted
        }


def check_no_error(result: Any) -> None:
    with _well_formed():
        if error := _get(result, "Error"):
            raise ExtenderError(_short(error))


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ExtenderError("its answer is not in kube-scheduler's format") from None


def _get(struct: Any, name: str) -> Any:
    return next((value for key, value in struct.items() if key.lower() == name.lower()), None)


def _short(text: str) -> str:
    return " ".join(text.replace("\0", "").split())[:_LONGEST_CAUSE]
