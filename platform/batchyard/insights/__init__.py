"""Answers that need the scheduler: why a job waits, whether one would fit, and what a change would do."""
