"""Answers questions about a job by trying it on a snapshot."""
