"""Queues and priority classes: how admins divide the cluster."""
