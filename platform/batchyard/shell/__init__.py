"""Entering a running job: commands, copies of files, and connections to its ports."""
