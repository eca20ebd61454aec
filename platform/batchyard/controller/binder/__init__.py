"""Carries out operations in the cluster, on the I/O thread."""
