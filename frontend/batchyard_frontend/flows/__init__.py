"""Flows, templates and schedules."""
