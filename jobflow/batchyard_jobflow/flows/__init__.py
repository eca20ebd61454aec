"""Graphs of steps, each of which runs jobs."""
