"""Watches the cluster and keeps what it has seen."""
