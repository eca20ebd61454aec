"""Brings each changed job's rows up to date, and works out what the cluster must be told."""
