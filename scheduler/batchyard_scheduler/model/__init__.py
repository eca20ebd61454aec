"""The values that the scheduler reasons about."""
