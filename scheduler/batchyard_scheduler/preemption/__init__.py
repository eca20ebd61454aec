"""Chooses victims, for reclaim, preemption and consolidation alike."""
