"""Telling other systems, and owners by mail, that a job or a flow has ended."""
