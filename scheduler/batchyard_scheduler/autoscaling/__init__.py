"""Decides which waiting jobs show their demand to a cluster autoscaler, and how."""
