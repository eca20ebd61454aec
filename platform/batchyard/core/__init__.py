"""Plumbing that knows nothing of jobs or queues."""
