"""Decides which pod goes where. It does no I/O and reads no clock: time is passed in."""
