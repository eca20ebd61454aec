"""Keeps a gang within one rack, zone or other domain."""
