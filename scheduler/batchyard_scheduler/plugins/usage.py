"""Placement by live node utilisation.

A reading cannot be attributed to single pods, so tentative evictions do not lower it.
"""

from collections.abc import Iterable
from math import inf, nan

import numpy as np

from batchyard_scheduler.framework.cycle_state import CycleState
from batchyard_scheduler.framework.plugin import BuiltIn, DependsOn
from batchyard_scheduler.framework.session import Session
from batchyard_scheduler.model.node_table import Mask, Scores
from batchyard_scheduler.model.readings import Readings, parse_reading
from batchyard_scheduler.model.reason import Change
from batchyard_scheduler.model.selectors import Requirement

_UNKNOWN = Readings({})


class Usage(BuiltIn):
    """Skips the nodes that are above a threshold."""

    name = "usage"
    depends_on = DependsOn.NODE

    def filter(self, cycle_state: CycleState) -> Mask | None:
        session = cycle_state.session
        if not (session.config.usage_thresholds and session.snapshot.cluster_objects.readings):
            return None
        above = np.any([_fresh(session, key) > most for key, most in _thresholds(session)], axis=0)
        if above.any():
            cycle_state.helped_by |= Change.SURROUNDINGS
        allowed: Mask = ~above
        return allowed

    def explain(self, cycle_state: CycleState, refused: Mask) -> Iterable[tuple[int, str]]:
        for key, most in _thresholds(cycle_state.session):
            above = refused & (_fresh(cycle_state.session, key) > most)
            yield int(above.sum()), f"have {key} above the threshold of {most:.12g}"
            refused = refused & ~above

    def close_session(self, session: Session) -> None:
        """A reading goes stale without any event, so set a timer for the jobs that it may be blocking."""
        waiting = [job for job, reason in session.refusals.items() if reason.helped_by & Change.SURROUNDINGS]
        if waiting and session.snapshot.cluster_objects.readings:
            times = _stale_at(session)
            if (soonest := float(times[times > session.now].min(initial=inf))) < inf:
                for job in waiting:
                    session.refusals[job] = session.refusals[job].or_when(at=soonest)


def nodes_meeting(cycle_state: CycleState, requirement: Requirement, is_required: bool) -> Mask:
    """Returns the nodes that meet a requirement on a `metrics.*` key.

    An unknown reading passes a required bound, and scores nothing for a preferred one.
    """
    key, operator = requirement.key, requirement.operator
    if operator in ("In", "NotIn"):  # only in other operators' pods, where it can only mean a label
        return cycle_state.nodes.where_value(
            (key, False), lambda node: node.labels.get(key), requirement.holds
        )
    values = _fresh(cycle_state.session, key)
    unknown: Mask = np.isnan(values)
    if operator in ("Exists", "DoesNotExist"):
        return ~unknown if operator == "Exists" else unknown
    bound = parse_reading(requirement.values[0]) if len(requirement.values) == 1 else None
    if bound is None:
        return ~cycle_state.nodes.everywhere()
    met: Mask = values > bound if operator == "Gt" else values < bound
    return met | unknown if is_required else met


def _thresholds(session: Session) -> list[tuple[str, float]]:
    return sorted(session.config.usage_thresholds.items())


def _fresh(session: Session, key: str) -> Scores:
    """Each node's reading, or NaN, which is neither above nor below anything."""
    snapshot = session.snapshot
    values = snapshot.cluster_objects.memo(
        "readings",
        (snapshot.nodes, key),
        lambda: np.array([each.values.get(key, nan) for each in _by_node(session)], dtype=np.float64),
    )
    return np.where(session.now < _stale_at(session), values, nan)


def _stale_at(session: Session) -> Scores:
    snapshot = session.snapshot
    taken_at = snapshot.cluster_objects.memo(
        "readings",
        snapshot.nodes,
        lambda: np.array([inf if each.at is None else each.at for each in _by_node(session)], np.float64),
    )
    return taken_at + session.config.stale_reading_seconds


def _by_node(session: Session) -> list[Readings]:
    readings = session.snapshot.cluster_objects.readings
    return [readings.get(name, _UNKNOWN) for name in session.snapshot.nodes.columns]
